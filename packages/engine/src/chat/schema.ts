// Reading JSON Schemas: references, and the types that a schema admits.

import { unescape } from "node:querystring";
import { isRecord } from "../text/json.ts";
import type { JsonSchema } from "./conversation.ts";

export const JSON_TYPES = ["object", "array", "string", "number", "boolean", "null"] as const;

export function jsonTypeOf(value: unknown): string {
  return value === null ? "null" : Array.isArray(value) ? "array" : typeof value;
}

/** What a local reference, such as "#/$defs/city", points at. */
export function resolveReference(root: JsonSchema, reference: string): unknown {
  if (reference !== "#" && !reference.startsWith("#/")) return undefined;
  let target: unknown = root;
  for (const part of reference.split("/").slice(1)) {
    const key = unescape(part).replaceAll("~1", "/").replaceAll("~0", "~");
    if (typeof target !== "object" || !target || !Object.hasOwn(target, key)) return undefined;
    target = (target as Record<string, unknown>)[key];
  }
  return target;
}

/** A schema and all that it includes through references and combinations. */
function withBranches(schemas: readonly unknown[], root: JsonSchema): JsonSchema[] {
  const seen = new Set(schemas.filter(isRecord));
  for (const { $ref, anyOf, oneOf, allOf } of seen) {
    const referred = typeof $ref === "string" ? resolveReference(root, $ref) : undefined;
    for (const branch of [referred, anyOf, oneOf, allOf].flat()) {
      if (isRecord(branch)) seen.add(branch);
    }
  }
  return [...seen];
}

/** The types that a tool's parameter may have. Integers count as numbers. */
export function parameterTypes(parameters: JsonSchema, name: string): ReadonlySet<string> {
  const declared = withBranches([parameters], parameters).map(
    ({ properties, additionalProperties }) =>
      isRecord(properties) && Object.hasOwn(properties, name)
        ? properties[name]
        : additionalProperties,
  );
  const types = withBranches(declared, parameters).flatMap((schema): unknown[] => {
    if (schema.type) return [schema.type, schema.nullable ? "null" : []].flat();
    if (Array.isArray(schema.enum)) return schema.enum.map(jsonTypeOf);
    return "const" in schema ? [jsonTypeOf(schema.const)] : [];
  });
  const names = types.map((type) => (type === "integer" ? "number" : String(type)));
  return new Set(names.length > 0 ? names : JSON_TYPES);
}
