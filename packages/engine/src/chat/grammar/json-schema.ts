// From a JSON Schema to the grammar of the values that satisfy it.

import { isDeepStrictEqual } from "node:util";
import { EngineError } from "../../errors.ts";
import { isRecord } from "../../text/json.ts";
import type { JsonSchema } from "../conversation.ts";
import { JSON_TYPES, jsonTypeOf, resolveReference } from "../schema.ts";
import { bound, numberRule, stringRule } from "./json-scalars.ts";
import { character, choice, list, literal, members, optional, repeat, sequence } from "./rules.ts";
import type { Rule } from "./rules.ts";

const ENFORCED =
  /^(enum|items|prefixItems|additionalProperties|(min|max)(imum|Length|Items)|exclusiveM..imum)$/;
const NOT_ENFORCED = [
  ["pattern", "multipleOf", "uniqueItems", "contains", "not", "if", "$dynamicRef"],
  ["patternProperties", "minProperties", "maxProperties"],
  ["dependentRequired", "dependentSchemas", "dependencies"],
].flat();

const DEEPEST = 256;
const MOST_STEPS = 20_000;

/** Bounded, so that a model cannot fill its reply with it. */
export const space = optional(
  choice([literal(" "), sequence("\n", repeat(character(/[ \t]/), 0, 32))]),
);
const comma = sequence(",", space);

interface Property {
  name: string;
  schema: unknown;
  required: boolean;
}

export class SchemaGrammar {
  readonly #rules = new Map<unknown, Rule>();
  #depth = 0;
  #steps = 0;

  /** Unless `strict`, what cannot be enforced is passed over, and properties come in any order. */
  constructor(
    private readonly root: JsonSchema,
    private readonly strict: boolean,
  ) {}

  value(schema: unknown = true): Rule {
    const known = this.#rules.get(schema);
    if (known) return known;
    // A schema may contain itself, so its rule is known before it is built.
    let rule: Rule;
    this.#rules.set(schema, (then) => rule(then));
    const options = this.#nested(() => this.cases(schema).flatMap((one) => this.case(one) ?? []));
    if (options.length === 0) this.#refuse("has a part that no value satisfies");
    return (rule = options.length > 0 ? choice(options) : this.value(true));
  }

  /** The schema as alternatives that have one type each, and no references or combinations. */
  cases(schema: unknown): JsonSchema[] {
    return this.#flatten(schema).flatMap((flat) =>
      typesOf(flat).map((type) => ({ ...flat, type })),
    );
  }

  /** Undefined if no value satisfies this one of `cases`. */
  case(schema: JsonSchema): Rule | undefined {
    const constants = constantsOf(schema)?.map((value) => literal(JSON.stringify(value)));
    if (constants) return constants.length > 0 ? choice(constants) : undefined;
    switch (schema.type) {
      case "null":
        return literal("null");
      case "boolean":
        return choice([literal("true"), literal("false")]);
      case "string":
        return stringRule(schema);
      case "number":
      case "integer":
        return numberRule(schema, schema.type === "integer");
      case "array":
        return this.#array(schema);
      case "object":
        return this.#object(schema);
      default:
        return this.#refuse(`has the unknown type ${JSON.stringify(schema.type)}`);
    }
  }

  #array(schema: JsonSchema): Rule | undefined {
    const isTuple = Array.isArray(schema.items);
    const first = asList(isTuple ? schema.items : schema.prefixItems).map((s) => this.value(s));
    const rest = isTuple ? schema.additionalItems : schema.items;
    const least = bound(schema, "minItems", 0);
    const most = Math.min(
      bound(schema, "maxItems", Infinity),
      rest === false ? first.length : Infinity,
    );
    if (least > most) return undefined;
    const other = this.value(rest === false ? true : rest);
    return bracketed(
      "[",
      list((i) => first[i] ?? other, comma, least, most),
      "]",
    );
  }

  #object(schema: JsonSchema): Rule {
    const { additionalProperties } = schema;
    const member = (key: Rule, value: unknown) => sequence(key, ":", space, this.value(value));
    const named = propertiesOf(schema).map(({ name, schema: value, required }) => ({
      rule: member(literal(JSON.stringify(name)), value),
      required,
    }));
    if (named.length > 0 || additionalProperties === false) {
      return bracketed("{", members(named, comma, this.strict), "}");
    }
    const key = stringRule({})!;
    const names = schema.propertyNames;
    const any = member(
      isRecord(names) ? this.value({ ...names, type: "string" }) : key,
      additionalProperties,
    );
    return bracketed(
      "{",
      list(() => any, comma, 0, Infinity),
      "}",
    );
  }

  #flatten(schema: unknown): JsonSchema[] {
    if (!isRecord(schema)) return schema === false ? [] : [{}];
    const { $ref, allOf, anyOf, oneOf, ...own } = schema;
    const keyword = NOT_ENFORCED.find((name) => own[name] !== undefined && own[name] !== false);
    if (keyword) this.#refuse(`uses "${keyword}", which cannot be enforced`);

    const factors = asList(allOf).map((part) => [part]);
    factors.push(...[anyOf, oneOf].filter(Array.isArray));
    if (typeof $ref === "string") {
      const target = resolveReference(this.root, $ref);
      factors.push([target ?? this.#refuse(`refers to "${$ref}", which it does not define`)]);
    }
    return factors.reduce<JsonSchema[]>(
      (sofar, branches) =>
        branches
          .flatMap((branch) => this.#nested(() => this.#flatten(branch)))
          .flatMap((branch) => sofar.map((base) => this.#nested(() => this.#merge(base, branch)))),
      [own],
    );
  }

  #merge(a: JsonSchema, b: JsonSchema): JsonSchema {
    const merged = { ...a, ...b };
    for (const key of Object.keys(a)) {
      if (!(key in b) || isDeepStrictEqual(a[key], b[key])) continue;
      if (key === "required") merged.required = [...asList(a.required), ...asList(b.required)];
      else if (key === "type") merged.type = commonTypes(typesOf(a), typesOf(b));
      else if (key === "properties") merged.properties = mergeProperties(a[key], b[key]);
      else if (key === "const") merged.type = [];
      else if (ENFORCED.test(key)) this.#refuse(`combines two "${key}", which cannot be enforced`);
    }
    return merged;
  }

  #nested<T>(step: () => T): T {
    if (++this.#depth > DEEPEST || ++this.#steps > MOST_STEPS) {
      throw new EngineError(
        "invalid-input",
        "the JSON schema is circular, or too large to enforce",
      );
    }
    const result = step();
    this.#depth--;
    return result;
  }

  #refuse(reason: string): undefined {
    if (this.strict) throw new EngineError("invalid-input", `the JSON schema ${reason}`);
    return undefined;
  }
}

/** The values that one of `cases` is limited to, if it lists them. */
export function constantsOf(schema: JsonSchema): unknown[] | undefined {
  const values = "const" in schema ? [schema.const] : schema.enum;
  if (!Array.isArray(values)) return undefined;
  return values.filter((value) =>
    schema.type === "integer" ? Number.isInteger(value) : jsonTypeOf(value) === schema.type,
  );
}

export function propertiesOf(schema: JsonSchema): Property[] {
  const declared = new Map(Object.entries(isRecord(schema.properties) ? schema.properties : {}));
  const required = new Set(asList(schema.required).map(String));
  return [...new Set([...declared.keys(), ...required])]
    .map((name) => ({
      name,
      schema: declared.get(name) ?? schema.additionalProperties,
      required: required.has(name),
    }))
    .filter((property) => property.required || property.schema !== false);
}

function bracketed(open: string, inside: Rule, close: string): Rule {
  return sequence(open, space, inside, space, close);
}

function typesOf(schema: JsonSchema): unknown[] {
  if (schema.type !== undefined) return [schema.type, schema.nullable ? "null" : []].flat();
  // Strictly, these keywords leave other types open, but nobody who writes them means that.
  if (schema.properties || schema.required) return ["object"];
  return schema.items ? ["array"] : [...JSON_TYPES];
}

function commonTypes(a: unknown[], b: unknown[]): unknown[] {
  const admits = (types: unknown[], type: unknown) =>
    types.includes(type) || (type === "integer" && types.includes("number"));
  return [...new Set([...a, ...b])].filter((type) => admits(a, type) && admits(b, type));
}

function mergeProperties(a: unknown, b: unknown): unknown {
  if (!isRecord(a) || !isRecord(b)) return b;
  const shared = Object.keys(a).filter((name) => Object.hasOwn(b, name));
  return { ...a, ...b, ...Object.fromEntries(shared.map((n) => [n, { allOf: [a[n], b[n]] }])) };
}

function asList(value: unknown): unknown[] {
  return Array.isArray(value) ? value : [];
}
