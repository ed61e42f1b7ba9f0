// The judge of a schema: ajv. Grammars are built to stay within what it accepts.

import { Ajv, type Options, type ValidateFunction } from "ajv";
import { Ajv2020 } from "ajv/dist/2020.js";
import addFormats, { type FormatName } from "ajv-formats";
import { EngineError } from "../../errors.ts";
import { tryParseJson } from "../../text/json.ts";
import type { JsonSchema } from "../conversation.ts";
import { FORMATS } from "./formats.ts";
import { regExpOf } from "./patterns.ts";

const NAME = "schema";
const OPTIONS: Options = {
  strict: false,
  logger: false,
  meta: false,
  validateSchema: false,
  ownProperties: true,
  code: { regExp: Object.assign((source: string) => regExpOf(source), { code: "regExpOf" }) },
};

export class Validator {
  readonly schema: JsonSchema;
  #ajv: Ajv | undefined;

  constructor(private readonly source: string) {
    this.schema = JSON.parse(source) as JsonSchema;
  }

  /** The check for the part of the schema at a JSON pointer, such as "#/properties/a". */
  at(path: string): ValidateFunction {
    const fragment = path.slice(1).split("/").map(encodeURIComponent).join("/");
    try {
      return (this.#ajv ??= this.#load()).getSchema(fragment ? `${NAME}#${fragment}` : NAME)!;
    } catch (error) {
      const message = `the JSON schema is not valid at ${path}: ${(error as Error).message}`;
      throw new EngineError("invalid-input", message);
    }
  }

  get isUsable(): boolean {
    try {
      return Boolean(this.at("#"));
    } catch {
      return false;
    }
  }

  problemWith(json: string): string | undefined {
    const value = tryParseJson(json);
    if (value === undefined) return "it is not JSON";
    const validate = this.at("#");
    if (validate(value)) return undefined;
    const [{ instancePath, message }] = validate.errors!;
    return `${instancePath || "it"} ${message}`;
  }

  #load(): Ajv {
    // Before 2020, a list in "items" made a tuple.
    const ajv = /"items"\s*:\s*\[/.test(this.source) ? new Ajv(OPTIONS) : new Ajv2020(OPTIONS);
    const known = [...FORMATS.keys()].filter((name) => !/^(idn-|iri|uuid\d)/.test(name));
    addFormats(ajv, known as FormatName[]);
    return ajv.addSchema({ ...this.schema, $async: false }, NAME);
  }
}
