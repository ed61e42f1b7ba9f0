// A schema as a document: its parts with their paths, its references, and the keywords that it uses.

import { unescape } from "node:querystring";
import { z } from "zod";
import { EngineError } from "../../errors.ts";
import { isRecord } from "../../text/json.ts";
import type { Validator } from "./validator.ts";

export const TYPES = ["object", "array", "string", "number", "integer", "boolean", "null"] as const;
export type JsonType = (typeof TYPES)[number];

/** A schema within the document. Its path is a JSON pointer, such as "#/properties/a". */
export interface Node {
  readonly schema: unknown;
  readonly path: string;
}

const schema = z.custom((value) => typeof value === "boolean" || isRecord(value));
const schemas = z.array(schema);
const byName = z.custom<Record<string, unknown>>(isRecord);
const count = z.number().min(0).refine(Number.isInteger);
const type = z.enum(TYPES);

/** The keywords that bind each type, and those that bind all. Any other is an annotation. */
const KEYWORDS = {
  object: {
    properties: byName,
    patternProperties: byName,
    additionalProperties: schema,
    unevaluatedProperties: schema,
    propertyNames: schema,
    required: z.array(z.string()),
    minProperties: count,
    maxProperties: count,
  },
  array: {
    prefixItems: schemas,
    items: z.union([schema, schemas]),
    additionalItems: schema,
    unevaluatedItems: schema,
    contains: schema,
    minItems: count,
    maxItems: count,
    uniqueItems: z.boolean(),
  },
  string: { pattern: z.string(), format: z.string(), minLength: count, maxLength: count },
  number: {
    minimum: z.number(),
    maximum: z.number(),
    exclusiveMinimum: z.number(),
    exclusiveMaximum: z.number(),
    multipleOf: z.number().positive(),
  },
  all: {
    type: z.union([type, z.array(type)]),
    nullable: z.boolean(),
    enum: z.array(z.unknown()),
    const: z.unknown(),
    $ref: z.string(),
    $dynamicRef: z.string(),
    $recursiveRef: z.string(),
    allOf: schemas,
    anyOf: schemas,
    oneOf: schemas,
    not: schema,
    if: schema,
    dependentRequired: byName,
    dependentSchemas: byName,
    dependencies: byName,
  },
};
const { object, array, string, number, all } = KEYWORDS;
const SHAPES = { ...object, ...array, ...string, ...number, ...all };

export type Keywords = { [Name in keyof typeof SHAPES]?: z.output<(typeof SHAPES)[Name]> };

/** Whether any of the keywords is particular to a type. */
export function speaksOf(keywords: Keywords, type: JsonType): boolean {
  if (type === "boolean" || type === "null") return false;
  return Object.keys(KEYWORDS[type === "integer" ? "number" : type]).some(
    (name) => name in keywords,
  );
}

export function child(node: Node, ...keys: (string | number)[]): Node {
  return keys.reduce<Node>(({ schema, path }, key) => {
    const holds = typeof schema === "object" && schema !== null && Object.hasOwn(schema, key);
    const step = String(key).replaceAll("~", "~0").replaceAll("/", "~1");
    return { schema: holds ? Reflect.get(schema, key) : undefined, path: `${path}/${step}` };
  }, node);
}

export class SchemaDocument {
  readonly root: Node;
  /** Whether nothing has been passed over so far. */
  isExact = true;
  readonly #keywords = new Map<unknown, Keywords>();
  /** The parts that have a URL, by `$id` or `$anchor`. */
  readonly #named = new Map<string, Node>();
  /** The URL against which each reference is read. */
  readonly #bases = new Map<unknown, string>();

  /** Unless `strict`, whatever cannot be enforced is passed over. */
  constructor(
    private readonly validator: Validator,
    readonly strict: boolean,
  ) {
    this.root = { schema: validator.schema, path: "#" };
    this.#named.set("schema:/", this.root);
    this.#index(this.root, "schema:/");
  }

  refuse(keyword: string, { path }: Node, reason = "cannot be enforced"): undefined {
    this.isExact = false;
    if (!this.strict) return undefined;
    throw new EngineError("invalid-input", `the JSON schema's "${keyword}" at ${path} ${reason}`);
  }

  /** A part's well-formed keywords. */
  keywordsOf(node: Node): Keywords {
    let keywords = this.#keywords.get(node.schema);
    if (keywords) return keywords;
    const usable = Object.entries(isRecord(node.schema) ? node.schema : {}).filter(
      ([name, value]) =>
        Object.hasOwn(SHAPES, name) &&
        (SHAPES[name as keyof Keywords].safeParse(value).success ||
          this.refuse(name, node, `is not valid: ${JSON.stringify(value).slice(0, 80)}`)),
    );
    this.#keywords.set(node.schema, (keywords = Object.fromEntries(usable)));
    return keywords;
  }

  resolve(node: Node, reference: string): Node | undefined {
    const [address, fragment = ""] = reference.split("#");
    const url = resolveUrl(address, this.#bases.get(node.schema)!);
    const isPointer = fragment === "" || fragment.startsWith("/");
    const start = this.#named.get(isPointer ? url : `${url}#${fragment}`);
    const keys = unescape(fragment).split("/").slice(1);
    const target =
      start && child(start, ...keys.map((k) => k.replaceAll("~1", "/").replaceAll("~0", "~")));
    if (target?.schema !== undefined) return target;
    return this.refuse("$ref", node, `refers to "${reference}", which it does not define`);
  }

  accepts(node: Node, value: unknown): boolean {
    if (!isRecord(node.schema)) return node.schema !== false;
    try {
      return this.validator.at(node.path)(value);
    } catch (error) {
      if (this.strict) throw error;
      return true;
    }
  }

  #index(node: Node, base: string): void {
    const { schema } = node;
    if (typeof schema !== "object" || schema === null) return;
    const { $id, $anchor } = schema as Record<string, unknown>;
    if (typeof $id === "string")
      this.#named.set((base = resolveUrl($id.split("#")[0], base)), node);
    if (typeof $anchor === "string") this.#named.set(`${base}#${$anchor}`, node);
    this.#bases.set(schema, base);
    for (const key of Object.keys(schema)) this.#index(child(node, key), base);
  }
}

function resolveUrl(address: string, base: string): string {
  return address && URL.canParse(address, base) ? new URL(address, base).href : address || base;
}
