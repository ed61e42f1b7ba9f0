// The grammar of an object: which properties it may have, and in what order.

import type { DFA } from "refa";
import { choice, EMPTY, literal } from "../grammar/ebnf.ts";
import { limitOf, type Part } from "./cases.ts";
import type { Node } from "./document.ts";
import { declaredNames, given, propertySchemas, requiredNames } from "./members.ts";
import { both, matching, not, ofLength, oneOf } from "./patterns.ts";
import type { TypedShape } from "./shapes.ts";
import type { Values } from "./values.ts";

export interface Property {
  name: string;
  nodes: readonly Node[];
  required: boolean;
}

/** A property as the text `"name": value`. */
interface Member {
  rule: string;
  required: boolean;
}

/** Up to this many properties are each kept track of, in any order: that takes 2^n rules. */
const MOST_TRACKED = 5;

export class Objects {
  constructor(
    private readonly values: Values,
    private readonly inOrder: boolean,
  ) {}

  /** The declared properties that may be written. Undefined if a required one may not. */
  properties({ parts, absent }: TypedShape): Property[] | undefined {
    const { document, shapes } = this.values;
    const required = requiredNames(parts);
    const nameSchemas = parts.flatMap((part) => given(part, "propertyNames"));
    const properties: Property[] = [];
    for (const name of declaredNames(parts)) {
      const nodes = shapes.propertySchemas(parts, name);
      const isNameAllowed =
        !absent.has(name) && nameSchemas.every((n) => document.accepts(n, name));
      if (isNameAllowed && this.values.value(nodes)) {
        properties.push({ name, nodes, required: required.includes(name) });
      } else if (required.includes(name)) {
        if (document.strict) return undefined;
        properties.push({ name, nodes: [], required: true });
      }
    }
    return properties;
  }

  /** Where properties are declared, others are offered only if the schema speaks of them. */
  takesOthers(parts: readonly Part[]): boolean {
    const keywords = ["additionalProperties", "unevaluatedProperties", "patternProperties"];
    const isDescribed = parts.some((part) => part.keywords.properties);
    const mentions = parts.flatMap((part) => keywords.flatMap((keyword) => given(part, keyword)));
    return !isDescribed || mentions.some(({ schema }) => schema !== false);
  }

  rule(shape: TypedShape): string | undefined {
    const { space, document } = this.values;
    const { parts } = shape;
    const properties = this.properties(shape);
    if (!properties) return undefined;
    const members = properties.map(({ name, nodes, required }) => ({
      rule: this.#member(literal(JSON.stringify(name)), this.values.value(nodes)!),
      required,
    }));
    const other = this.takesOthers(parts) ? this.#otherMember(shape) : undefined;

    const required = members.filter((member) => member.required).length;
    const [least, most] = [limitOf(parts, "minProperties"), limitOf(parts, "maxProperties")];
    if (most < required) return undefined;
    const spare = other ? Math.max(most - members.length, 0) : 0;
    for (const part of parts) {
      const { minProperties = 0, maxProperties = Infinity } = part.keywords;
      // A name may be written twice, so only declared ones and the very first can be counted on.
      if (minProperties > Math.max(required, 1)) document.refuse("minProperties", part);
      if (maxProperties < members.length) document.refuse("maxProperties", part);
    }

    const tail = other && spare > 0 ? { other, most: spare } : undefined;
    const mayBeEmpty = required === 0 && least < 1;
    if (members.length === 0 && !tail && !mayBeEmpty) return undefined;
    const list = this.inOrder ? this.#inOrder(members, tail) : this.#inAnyOrder(members, tail);
    return `"{" ${space} ${choice(mayBeEmpty ? [`${list} ${space}`, EMPTY] : [`${list} ${space}`])} "}"`;
  }

  #member(key: string, value: string): string {
    return this.values.rules.add(`${key} ":" ${this.values.space} ${value}`);
  }

  /** A property that is not declared: its name matches one of the patterns, or none. */
  #otherMember({ parts, absent }: TypedShape): string | undefined {
    const { values } = this;
    const patterns = [
      ...new Set(parts.flatMap((p) => Object.keys(p.keywords.patternProperties ?? {}))),
    ];
    const taken = [...declaredNames(parts), ...absent];
    const nameSchemas = parts.flatMap((part) => given(part, "propertyNames"));
    if (patterns.length + taken.length + nameSchemas.length === 0) {
      const value = values.value(propertySchemas(parts, undefined, () => false));
      return value && this.#member(values.shaped({ type: "string", parts: [], absent })!, value);
    }

    const allowedNames = this.#allowedNames(nameSchemas);
    const members = [...patterns, undefined].flatMap((matched) => {
      const value = values.value(propertySchemas(parts, undefined, (p) => p === matched));
      if (!value) return [];
      const narrow = (names: DFA, pattern: string) =>
        both(names, pattern === matched ? matching(pattern) : not(matching(pattern)));
      const keys = values.attempt("patternProperties", parts[0], () =>
        allowedNames.map((names) => patterns.reduce(narrow, both(names, not(oneOf(taken))))),
      );
      return (keys ?? allowedNames)
        .filter((names) => !names.isEmpty)
        .map((names) => this.#member(values.quoted(names), value));
    });
    return members.length > 0 ? values.rules.add(choice(members)) : undefined;
  }

  #allowedNames(schemas: readonly Node[]): DFA[] {
    if (schemas.length === 0) return [ofLength(0, Infinity)];
    return this.values.shapes.of(schemas).flatMap((shape) => {
      if (shape.type === "listed") return oneOf(shape.values.filter((v) => typeof v === "string"));
      return shape.type === "string" ? this.values.automaton(shape.parts) : [];
    });
  }

  /** One property or more. The undeclared ones come last. */
  #inOrder(members: readonly Member[], tail?: Tail): string {
    const { rules, comma } = this.values;
    const others = (most: number) => rules.repeat(`${comma} ${tail!.other}`, 0, most);
    let first = tail ? [`${tail.other} ${others(tail.most - 1)}`] : [];
    let rest = tail ? others(tail.most) : EMPTY;
    for (const { rule, required } of members.toReversed()) {
      first = [`${rule} ${rest}`, ...(required ? [] : first)];
      rest = rules.add(
        required ? `${comma} ${rule} ${rest}` : `${comma} ${rule} ${rest} | ${rest}`,
      );
    }
    return choice(first);
  }

  /** With many properties, the optional ones may repeat; with many required, those keep their order. */
  #inAnyOrder(members: readonly Member[], tail?: Tail): string {
    const { rules, comma } = this.values;
    if (tail && tail.most < Infinity) return this.#inOrder(members, tail);
    const tracked = members.length <= MOST_TRACKED ? members : members.filter((m) => m.required);
    const loose = members.filter((member) => !tracked.includes(member)).map(({ rule }) => rule);
    if (tail) loose.push(tail.other);

    const names = new Map<string, string>();
    const from = (left: readonly Member[]): string => {
      const key = left.map(({ rule }) => rule).join();
      if (names.has(key)) return names.get(key)!;
      const { name, define } = rules.reserve();
      names.set(key, name);
      const then = (rest: readonly Member[]) => {
        const more = rest.length + loose.length > 0 ? [`${comma} ${from(rest)}`] : [];
        return choice(rest.some(({ required }) => required) ? more : [...more, EMPTY]);
      };
      const open = tracked.length <= MOST_TRACKED ? left : left.slice(0, 1);
      const ways = open.map(({ rule }, i) => `${rule} ${then(left.toSpliced(i, 1))}`);
      if (loose.length > 0) ways.push(`${rules.add(choice(loose))} ${then(left)}`);
      define(choice(ways));
      return name;
    };
    return from(tracked);
  }
}

/** Undeclared properties, and how many there may be. */
interface Tail {
  other: string;
  most: number;
}
