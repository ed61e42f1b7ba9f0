// The grammar of the JSON values that satisfy a schema.

import type { DFA } from "refa";
import { choice, EMPTY, literal, NOTHING, Rules } from "../grammar/ebnf.ts";
import { limitOf, type Part } from "./cases.ts";
import type { Node, SchemaDocument } from "./document.ts";
import { FORMATS } from "./formats.ts";
import { given, itemSchemas, tupleLength } from "./members.ts";
import { numberRule } from "./numbers.ts";
import { Objects } from "./objects.ts";
import { both, matching, ofLength } from "./patterns.ts";
import { boundsOf, type Shape, Shapes } from "./shapes.ts";
import { Strings } from "./strings.ts";

/** A longer limit would slow every token down, and is left to the check of the finished value. */
const LONGEST_COUNTED = 65_536;
/** The same beside a pattern, whose states multiply with it. */
const LONGEST_IN_PATTERN = 512;
const QUOTE = literal('"');

const formats = new Map<string, DFA>();

export class Values {
  readonly rules = new Rules();
  readonly shapes: Shapes;
  readonly objects: Objects;
  /** Bounded, so that a model cannot fill its reply with it. */
  readonly space = this.rules.add(`${EMPTY} | " " | "\\n" ${this.rules.repeat("[ \\t]", 0, 32)}`);
  readonly comma = this.rules.add(`"," ${this.space}`);
  readonly #strings = new Strings(this.rules);
  readonly #known = new Map<string, string | undefined>();

  /** With `inOrder`, properties come in the order in which the schema lists them. */
  constructor(
    readonly document: SchemaDocument,
    inOrder: boolean,
  ) {
    this.shapes = new Shapes(document);
    this.objects = new Objects(this, inOrder);
  }

  /** A value that satisfies all these schemas. Undefined if there is none. */
  value(nodes: readonly Node[]): string | undefined {
    const unique = [...new Map(nodes.map((node) => [node.path, node])).values()];
    const key = JSON.stringify(unique.map(({ path }) => path).sort());
    if (this.#known.has(key)) return this.#known.get(key);
    const { name, define } = this.rules.reserve();
    this.#known.set(key, name);
    const options = new Set(this.shapes.of(unique).flatMap((shape) => this.shaped(shape) ?? []));
    if (options.size > 0) define(choice([...options]));
    else this.#known.set(key, undefined);
    return this.#known.get(key);
  }

  shaped(shape: Shape): string | undefined {
    switch (shape.type) {
      case "listed":
        return choice(shape.values.map((value) => literal(JSON.stringify(value))));
      case "string": {
        const text = this.text(shape.parts, true);
        return text && `${QUOTE} ${text} ${QUOTE}`;
      }
      case "number":
      case "integer":
        return this.#number(shape.parts, shape.type === "integer");
      case "array":
        return this.#array(shape.parts);
      case "object":
        return this.objects.rule(shape);
    }
  }

  /** The inside of a string. */
  text(parts: readonly Part[], quoted: boolean): string | undefined {
    const least = Math.max(limitOf(parts, "minLength"), 0);
    let most = limitOf(parts, "maxLength");
    if (least > most) return undefined;
    if (most > LONGEST_COUNTED) most = Infinity;
    if (parts.some(hasPattern)) {
      const automaton = this.automaton(parts);
      return automaton.isEmpty ? undefined : this.#strings.accepted(automaton, quoted);
    }
    if (quoted || least > LONGEST_IN_PATTERN) return this.#strings.ofLength(least, most, quoted);
    const rest = this.#strings.ofLength(0, most - least, false);
    return this.#strings.accepted(ofLength(least, least), false, rest);
  }

  /** Whether any text at all satisfies these parts of a string's schema. */
  isFreeText(parts: readonly Part[]): boolean {
    const isBounded =
      limitOf(parts, "minLength") > 0 || limitOf(parts, "maxLength") <= LONGEST_COUNTED;
    return !isBounded && !parts.some(hasPattern);
  }

  quoted(automaton: DFA): string {
    return `${QUOTE} ${this.#strings.accepted(automaton, true)} ${QUOTE}`;
  }

  /** The strings within these parts' patterns, formats and lengths. */
  automaton(parts: readonly Part[]): DFA {
    let automaton = ofLength(0, Infinity);
    for (const part of parts) {
      const { pattern, format = "", minLength, maxLength = Infinity } = part.keywords;
      const narrow = (keyword: string, other: () => DFA) => {
        automaton = this.attempt(keyword, part, () => both(automaton, other())) ?? automaton;
      };
      if (pattern !== undefined) narrow("pattern", () => matching(pattern));
      if (FORMATS.has(format)) narrow("format", () => formatAutomaton(format));
      if (minLength) narrow("minLength", () => ofLength(minLength, Infinity));
      if (maxLength > LONGEST_IN_PATTERN) continue;
      try {
        automaton = both(automaton, ofLength(0, maxLength));
      } catch {
        // With too many states, this limit too is left to the check of the finished value.
      }
    }
    return automaton;
  }

  /** Runs a step on automata, which throws if they grow too large. */
  attempt<Result>(keyword: string, node: Node, step: () => Result): Result | undefined {
    try {
      return step();
    } catch (error) {
      return this.document.refuse(keyword, node, `cannot be enforced: ${(error as Error).message}`);
    }
  }

  #number(parts: readonly Part[], integer: boolean): string | undefined {
    for (const part of parts) {
      const { multipleOf } = part.keywords;
      if (multipleOf === 1) integer = true;
      else if (multipleOf) this.document.refuse("multipleOf", part);
    }
    const rule = numberRule(this.rules, boundsOf(parts), integer);
    return rule && this.rules.add(rule);
  }

  #array(parts: readonly Part[]): string | undefined {
    const fixed = Math.max(0, ...parts.map(tupleLength));
    const items = Array.from({ length: fixed + 1 }, (_, i) => this.value(itemSchemas(parts, i)));
    const least = Math.max(limitOf(parts, "minItems"), 0);
    let most = limitOf(parts, "maxItems");
    if (items.includes(undefined)) most = Math.min(most, items.indexOf(undefined));
    if (least > most) return undefined;
    if (most > LONGEST_COUNTED) most = Infinity;
    for (const part of parts) {
      if (part.keywords.uniqueItems && most > 1) this.document.refuse("uniqueItems", part);
      if (given(part, "contains").length > 0) this.document.refuse("contains", part);
    }

    // The first item stands apart, since no comma comes before it.
    const apart = Math.min(Math.max(fixed, 1), most);
    const more = `${this.comma} ${items[fixed] ?? NOTHING}`;
    let list = this.rules.repeat(more, Math.max(least - apart, 0), most - apart);
    for (let i = apart - 1; i >= 0; i--) {
      const rest = `${i > 0 ? this.comma : this.space} ${items[i]} ${list}`;
      list = this.rules.add(i >= least ? `${rest} | ${EMPTY}` : rest);
    }
    return `"[" ${list} ${this.space} "]"`;
  }
}

function hasPattern({ keywords: { pattern, format = "" } }: Part): boolean {
  return pattern !== undefined || FORMATS.has(format);
}

function formatAutomaton(format: string): DFA {
  if (!formats.has(format)) formats.set(format, matching(FORMATS.get(format)!));
  return formats.get(format)!;
}
