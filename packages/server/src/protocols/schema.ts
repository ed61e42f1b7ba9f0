// The pieces that request schemas are built from, and how a body is checked. Unknown fields pass.

import type { JsonSchema } from "@moraine/engine";
import { z } from "zod";
import { invalidField } from "../http/api-error.ts";

export function check<Schema extends z.ZodType>(schema: Schema, body: unknown): z.output<Schema> {
  const result = schema.safeParse(body);
  if (result.success) return result.data;
  const [{ path, message }] = result.error.issues;
  throw invalidField(z.core.toDotPath(path) || "body", message);
}

/** Clients write "not set" both as an absent field and as null. */
export function maybe<Schema extends z.ZodType>(schema: Schema) {
  return schema.nullish().transform((value) => value ?? undefined);
}

/** A field that asks for something we cannot do. Ignoring it would give a wrong answer. */
export function unsupported(reason: string, harmless: (value: unknown) => boolean = (v) => !v) {
  return maybe(z.unknown().refine(harmless, reason));
}

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** Passed on uncopied, which keeps its key order and number spelling for the prompt. */
export const jsonObject = z.custom<JsonSchema>(isObject, "expected an object");

export const name = z.string().min(1);

/** Stops at the first bad entry. `z.array` describes them all, which can take seconds. */
export function array<Entry extends z.ZodType>(entry: Entry, list = z.array(z.unknown())) {
  return list.transform((given, context) => {
    const entries: z.output<Entry>[] = [];
    for (const value of given) {
      const result = entry.safeParse(value);
      if (!result.success) {
        const [{ path, message }] = result.error.issues;
        context.addIssue({ code: "custom", path: [entries.length, ...path], message });
        return z.NEVER;
      }
      entries.push(result.data);
    }
    return entries;
  });
}

export function nonEmpty<Entry extends z.ZodType>(entry: Entry) {
  return array(entry, z.array(z.unknown()).min(1));
}

/** A list in which a bare string stands for its only entry. */
export function listOf<Entry extends z.ZodType>(entry: Entry, wrap: (text: string) => unknown) {
  const list = array(entry, z.array(z.unknown(), "expected a string or an array"));
  return z.preprocess((value) => (typeof value === "string" ? [wrap(value)] : value), list);
}

type Variant = z.ZodObject<{ type: z.ZodLiteral<string> }>;

/** Objects told apart by `type`. Clients keep adding types: `other` rewrites those we don't know. */
export function variants<const Known extends readonly [Variant, ...Variant[]]>(
  known: Known,
  other: (type: string) => { type: string } = () => ({ type: "skipped" }),
) {
  const types = new Set(known.flatMap((variant) => [...variant.shape.type.values]));
  return z.preprocess(
    (value) =>
      isObject(value) && typeof value.type === "string" && !types.has(value.type)
        ? other(value.type)
        : value,
    z.discriminatedUnion("type", [...known, z.object({ type: z.literal("skipped") })]),
  );
}
