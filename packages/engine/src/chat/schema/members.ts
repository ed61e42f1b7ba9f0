// Which schemas bind each property of an object, and each item of an array.

import type { Part } from "./cases.ts";
import { child, type Node } from "./document.ts";

/** Whether the property in question matches a pattern of "patternProperties". */
export type NameTest = (pattern: string) => boolean;

/** Without a name, those of a property that no part declares. */
export function propertySchemas(
  parts: readonly Part[],
  name: string | undefined,
  matches: NameTest,
): Node[] {
  const own = (part: Part): Node[] => {
    const { properties = {}, patternProperties = {} } = part.keywords;
    const nodes = Object.keys(patternProperties)
      .filter(matches)
      .map((pattern) => child(part, "patternProperties", pattern));
    if (name !== undefined && Object.hasOwn(properties, name))
      nodes.push(child(part, "properties", name));
    return nodes.length > 0 ? nodes : given(part, "additionalProperties");
  };
  return withUnevaluated(parts, own, "unevaluatedProperties");
}

export function itemSchemas(parts: readonly Part[], index: number): Node[] {
  const own = (part: Part): Node[] => {
    const isOldTuple = Array.isArray(part.keywords.items);
    if (index < tupleLength(part))
      return [child(part, isOldTuple ? "items" : "prefixItems", index)];
    return given(part, isOldTuple ? "additionalItems" : "items");
  };
  return withUnevaluated(parts, own, "unevaluatedItems");
}

export function tupleLength({ keywords: { items, prefixItems = [] } }: Part): number {
  return Array.isArray(items) ? items.length : prefixItems.length;
}

export function requiredNames(parts: readonly Part[]): string[] {
  return [...new Set(parts.flatMap(({ keywords }) => keywords.required ?? []))];
}

export function declaredNames(parts: readonly Part[]): string[] {
  const described = parts.flatMap(({ keywords }) => Object.keys(keywords.properties ?? {}));
  return [...new Set([...described, ...requiredNames(parts)])];
}

export function given(part: Part, keyword: string): Node[] {
  return keyword in part.keywords ? [child(part, keyword)] : [];
}

function withUnevaluated(
  parts: readonly Part[],
  own: (part: Part) => Node[],
  keyword: string,
): Node[] {
  const evaluates = (part: Part) => own(part).length > 0;
  return parts.flatMap((part) => {
    if (evaluates(part) || !(keyword in part.keywords)) return own(part);
    const isSeen = part.inner.some((inner) => evaluates(inner) || keyword in inner.keywords);
    return isSeen ? [] : given(part, keyword);
  });
}
