// From cases to shapes: the sets of values that a grammar is then written for. A shape may leave out
// valid values, such as properties that the schema never mentions. It never holds an invalid one.

import { type Case, Cases, limitOf, listedValues, type Part, typesOf } from "./cases.ts";
import { type JsonType, type Node, type SchemaDocument, speaksOf } from "./document.ts";
import { declaredNames, propertySchemas, requiredNames } from "./members.ts";
import { type Bounds, justAbove } from "./numbers.ts";
import { regExpOf } from "./patterns.ts";

export interface TypedShape {
  type: Exclude<JsonType, "boolean" | "null">;
  parts: readonly Part[];
  /** Properties that an object must not have, if it is to stay out of an excluded schema. */
  absent: ReadonlySet<string>;
}

export type Shape = TypedShape | { type: "listed"; values: readonly unknown[] };

export function jsonTypeOf(value: unknown): string {
  return value === null ? "null" : Array.isArray(value) ? "array" : typeof value;
}

export function boundsOf(parts: readonly Part[]): Bounds {
  const [above, below] = [limitOf(parts, "exclusiveMinimum"), limitOf(parts, "exclusiveMaximum")];
  return {
    low: Math.max(limitOf(parts, "minimum"), above === -Infinity ? above : justAbove(above)),
    high: Math.min(limitOf(parts, "maximum"), below === Infinity ? below : -justAbove(-below)),
  };
}

export class Shapes {
  readonly #cases: Cases;

  constructor(private readonly document: SchemaDocument) {
    this.#cases = new Cases(document);
  }

  /** The shapes of a value that must satisfy all these schemas. */
  of(nodes: readonly Node[]): Shape[] {
    const cases = this.#cases.of(nodes);
    // Strictly, "properties" leaves other types open, but nobody who writes it means that.
    const meant = cases.flatMap((one) => {
      const types = typesOf(one.parts);
      const isTyped = one.parts.some(({ keywords }) => keywords.type);
      const implied = types.filter((t) => one.parts.some(({ keywords }) => speaksOf(keywords, t)));
      return this.#shapes(nodes, one, isTyped || implied.length === 0 ? types : implied);
    });
    return meant.length > 0
      ? meant
      : cases.flatMap((one) => this.#shapes(nodes, one, typesOf(one.parts)));
  }

  propertySchemas(parts: readonly Part[], name: string): Node[] {
    return propertySchemas(parts, name, (pattern) => {
      try {
        return regExpOf(pattern).test(name);
      } catch {
        return this.document.refuse("patternProperties", parts[0], "is not valid") ?? false;
      }
    });
  }

  #shapes(nodes: readonly Node[], one: Case, types: readonly JsonType[]): Shape[] {
    const listed = listedValues(one.parts);
    const few = types.flatMap((t) =>
      t === "null" ? [null] : t === "boolean" ? [true, false] : [],
    );
    const values = this.#valid(nodes, one, listed ?? few);
    const typed = listed
      ? []
      : types.flatMap((t) => (t === "null" || t === "boolean" ? [] : (this.#typed(one, t) ?? [])));
    return values.length > 0 ? [...typed, { type: "listed", values }] : typed;
  }

  /** Single values are simply tried, so any keyword holds for them. */
  #valid(
    nodes: readonly Node[],
    { parts, exclusions }: Case,
    values: readonly unknown[],
  ): unknown[] {
    const types: string[] = typesOf(parts);
    const typed = values.filter(
      (value) =>
        types.includes(jsonTypeOf(value)) || (types.includes("integer") && Number.isInteger(value)),
    );
    const others = parts
      .flatMap(({ keywords }) => Object.keys(keywords))
      .filter((k) => k !== "type");
    const isPlain =
      exclusions.length === 0 && others.every((k, i) => i === 0 && /^(enum|const)$/.test(k));
    return isPlain
      ? typed
      : typed.filter((value) => nodes.every((n) => this.document.accepts(n, value)));
  }

  /** Undefined if the exclusions leave nothing of this type. */
  #typed({ parts, exclusions }: Case, type: TypedShape["type"]): TypedShape | undefined {
    const absent = new Set<string>();
    for (const { node, keyword, owner } of exclusions) {
      // Ignoring a case's own exclusions only widens it, and excluding too much never admits an
      // invalid value.
      for (const other of this.#cases.of([node])) {
        if (this.#areApart(parts, other.parts, type)) continue;
        const required = requiredNames(parts);
        const spare = requiredNames(other.parts).filter((name) => !required.includes(name));
        if (type === "object" && spare.length > 0) {
          const declared = declaredNames(parts);
          absent.add(spare.find((name) => !declared.includes(name)) ?? spare[0]);
          continue;
        }
        const isAsked = parts.some(({ keywords }) => keywords.type || speaksOf(keywords, type));
        const takesAll =
          !listedValues(other.parts) &&
          other.exclusions.length === 0 &&
          typesOf(other.parts).some((t) => t === type || (t === "number" && type === "integer")) &&
          other.parts.every(({ keywords }) => !speaksOf(keywords, type));
        const isSame = type === "object" && other.parts.every((part) => onlyRequires(part));
        if (this.document.strict && (!isAsked || takesAll || isSame)) return undefined;
        this.document.refuse(keyword, owner);
      }
    }
    return { type, parts, absent };
  }

  /** Whether no value of this type can satisfy both. False if that cannot be shown. */
  #areApart(ours: readonly Part[], theirs: readonly Part[], type: TypedShape["type"]): boolean {
    const kind = type === "integer" ? "number" : type;
    if (!typesOf(theirs).some((t) => (t === "integer" ? "number" : t) === kind)) return true;
    const parts = [...ours, ...theirs];
    const listed = listedValues(theirs)?.filter((value) => jsonTypeOf(value) === kind);
    if (listed) return !listed.some((value) => ours.every((part) => this.#holds(part, value)));
    if (kind === "number") return boundsOf(parts).low > boundsOf(parts).high;
    if (kind === "string") return limitOf(parts, "minLength") > limitOf(parts, "maxLength");
    if (kind === "array") return limitOf(parts, "minItems") > limitOf(parts, "maxItems");
    return requiredNames(parts).some((name) => this.#isEmpty(this.propertySchemas(parts, name)));
  }

  #holds(part: Part, value: unknown): boolean {
    return this.document.accepts(part, value);
  }

  #isEmpty(nodes: readonly Node[]): boolean {
    return this.#cases.of(nodes).every((one) => {
      const listed = listedValues(one.parts);
      return (listed ? this.#valid(nodes, one, listed) : typesOf(one.parts)).length === 0;
    });
  }
}

function onlyRequires({ keywords }: Part): boolean {
  return Object.keys(keywords).every((name) => name === "type" || name === "required");
}
