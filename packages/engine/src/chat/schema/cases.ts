// Unfolds references and combinations. A schema becomes a list of cases, of which a value must meet
// one: each is a set of plain parts that all hold, and of schemas that must not.

import { EngineError } from "../../errors.ts";
import {
  child,
  type JsonType,
  type Keywords,
  type Node,
  type SchemaDocument,
  TYPES,
} from "./document.ts";

export interface Part extends Node {
  readonly keywords: Keywords;
  /** The parts that it brought in, which "unevaluated" keywords can see. */
  readonly inner: readonly Part[];
}

export interface Exclusion {
  readonly node: Node;
  /** Who excludes it, for an error. */
  readonly keyword: string;
  readonly owner: Node;
}

export interface Case {
  readonly parts: readonly Part[];
  readonly exclusions: readonly Exclusion[];
}

const ANY: Case = { parts: [], exclusions: [] };
const MOST_STEPS = 200_000;

export class Cases {
  #steps = 0;

  constructor(private readonly document: SchemaDocument) {}

  /** The cases of a value that must satisfy all these schemas. */
  of(nodes: readonly Node[]): Case[] {
    return this.#product(nodes.map((node) => this.#unfold(node, [])));
  }

  #unfold(node: Node, above: readonly unknown[]): Case[] {
    const { document } = this;
    if (node.schema === false) return [];
    if (above.includes(node.schema)) return document.refuse("$ref", node, "is circular") ?? [ANY];
    const keywords = document.keywordsOf(node);
    const unfold = (inner: Node) => this.#unfold(inner, [...above, node.schema]);
    const listed = (keyword: "allOf" | "anyOf" | "oneOf") =>
      keywords[keyword]?.map((_, i) => child(node, keyword, i)) ?? [];
    const without = (keyword: string, ...others: Node[]): Case[] => [
      { parts: [], exclusions: others.map((other) => ({ node: other, keyword, owner: node })) },
    ];

    const factors = listed("allOf").map(unfold);
    const target = keywords.$ref === undefined ? undefined : document.resolve(node, keywords.$ref);
    if (target) factors.push(unfold(target));
    if (keywords.anyOf) factors.push(listed("anyOf").flatMap(unfold));
    if (keywords.oneOf) {
      const alone = (branch: Node, i: number, all: Node[]) =>
        this.#product([unfold(branch), without("oneOf", ...all.toSpliced(i, 1))]);
      factors.push(listed("oneOf").flatMap(alone));
    }
    if ("not" in keywords) factors.push(without("not", child(node, "not")));
    if ("if" in keywords) {
      const [test, met, unmet] = ["if", "then", "else"].map((keyword) => child(node, keyword));
      factors.push([
        ...this.#product([unfold(test), unfold(met)]),
        ...this.#product([without("if", test), unfold(unmet)]),
      ]);
    }
    for (const keyword of ["dependentRequired", "dependentSchemas", "dependencies"] as const) {
      for (const [name, needs] of Object.entries(keywords[keyword] ?? {})) {
        const place = child(node, keyword, name);
        const present = { schema: { type: "object", required: [name] }, path: place.path };
        const consequence = Array.isArray(needs)
          ? { ...place, schema: { required: needs } }
          : place;
        factors.push([
          ...this.#product([unfold(present), unfold(consequence)]),
          ...without(keyword, present),
        ]);
      }
    }
    for (const keyword of ["$dynamicRef", "$recursiveRef"]) {
      if (keyword in keywords) document.refuse(keyword, node);
    }
    return this.#product(factors).map(({ parts, exclusions }) => ({
      parts: [{ ...node, keywords, inner: parts }, ...parts],
      exclusions,
    }));
  }

  #product(factors: readonly Case[][]): Case[] {
    const join = (a: Case, b: Case): Case => {
      if (++this.#steps > MOST_STEPS) {
        const message = `the JSON schema is too large to enforce, at ${b.parts[0]?.path ?? "#"}`;
        throw new EngineError("invalid-input", message);
      }
      return { parts: [...a.parts, ...b.parts], exclusions: [...a.exclusions, ...b.exclusions] };
    };
    return factors.reduce(
      (sofar, next) => sofar.flatMap((a) => next.map((b) => join(a, b))),
      [ANY],
    );
  }
}

/** The types that all parts admit. "integer" is among them only where "number" is not. */
export function typesOf(parts: readonly Part[]): JsonType[] {
  const admits = ({ type, nullable }: Keywords, wanted: JsonType) =>
    !type ||
    [type]
      .flat()
      .some((given) => given === wanted || (given === "number" && wanted === "integer")) ||
    (wanted === "null" && nullable);
  const types = TYPES.filter((type) => parts.every(({ keywords }) => admits(keywords, type)));
  return types.includes("number") ? types.filter((type) => type !== "integer") : types;
}

/** The values that some part limits a case to. Other parts may still refuse some of them. */
export function listedValues(parts: readonly Part[]): unknown[] | undefined {
  const fixed = parts.find(({ keywords }) => "const" in keywords);
  return fixed
    ? [fixed.keywords.const]
    : parts.find(({ keywords }) => keywords.enum)?.keywords.enum;
}

/** The tightest value of a numeric keyword. */
export function limitOf(
  parts: readonly Part[],
  keyword: keyof Keywords & `${"min" | "max" | "exclusiveM"}${string}`,
): number {
  const values = parts.flatMap(({ keywords }) => keywords[keyword] ?? []);
  return /min/i.test(keyword) ? Math.max(...values) : Math.min(...values);
}
