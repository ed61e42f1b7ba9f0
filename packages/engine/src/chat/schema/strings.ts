// The grammars of strings: quoted as in JSON, or bare as in an XML call.

import type { CharSet, DFA } from "refa";
import { character, choice, EMPTY, literal, type Rules } from "../grammar/ebnf.ts";
import { ALL_CHARACTERS } from "./patterns.ts";

const only = (text: string) => ({ min: text.charCodeAt(0), max: text.charCodeAt(0) });
const ESCAPED = [...Array(32).keys(), ...Buffer.from('"\\')];
const UNESCAPED = ALL_CHARACTERS.without({ min: 0, max: 31 })
  .without(only('"'))
  .without(only("\\"));

const HEX = "[0-9a-fA-F]";
const U = literal("\\u");
/** A character by its code. A surrogate comes only in a pair, which is one character. */
const BY_CODE = [
  `${U} ([0-9a-ce-fA-CE-F] ${HEX} | [dD] [0-7]) ${HEX} ${HEX}`,
  `${U} [dD] [89abAB] ${HEX} ${HEX} ${U} [dD] [c-fC-F] ${HEX} ${HEX}`,
];

export class Strings {
  constructor(private readonly rules: Rules) {}

  /** The inside of a string that is bound by nothing but its length. */
  ofLength(least: number, most: number, quoted: boolean): string {
    return this.rules.repeat(this.#character(ALL_CHARACTERS, quoted), least, most);
  }

  /** The inside of a string that an automaton accepts, and then `after` at each of its ends. */
  accepted(automaton: DFA, quoted: boolean, after = EMPTY): string {
    const names = new Map<DFA.Node, string[]>();
    const pending: (() => void)[] = [];
    const nameOf = (state: DFA.Node, mayStartTag: boolean): string => {
      const variants = names.get(state) ?? [];
      if (variants[+mayStartTag]) return variants[+mayStartTag];
      const { name, define } = this.rules.reserve();
      names.set(state, variants);
      pending.push(() => define(bodyOf(state, mayStartTag)));
      return (variants[+mayStartTag] = name);
    };
    const bodyOf = (state: DFA.Node, mayStartTag: boolean): string => {
      const mayEnd = automaton.finals.has(state);
      const ways = [...state.out.invert(automaton.maxCharacter)].flatMap(([next, all]) => {
        const set = mayStartTag ? all : all.without(only("<"));
        const step = (some: CharSet, tagMayFollow: boolean) =>
          some.isEmpty ? [] : `${this.#character(some, quoted)} ${nameOf(next, tagMayFollow)}`;
        if (quoted || mayEnd) return step(set, true);
        // A line that starts with a tag would end a bare string before it is complete.
        return [step(set.without(only("\n")), true), step(set.intersect(only("\n")), false)].flat();
      });
      return choice(mayEnd ? [...ways, after] : ways);
    };
    const start = nameOf(automaton.initial, true);
    for (const define of pending) define();
    return start;
  }

  #character(set: CharSet, quoted: boolean): string {
    if (!quoted) return this.rules.add(character(set.ranges));
    const escapes = ESCAPED.filter((code) => set.has(code))
      .map((code) => JSON.stringify(String.fromCharCode(code)).slice(1, -1))
      .filter((escape) => escape.length === 2 || set.size < 256)
      .map(literal);
    const plain = set.intersect(UNESCAPED);
    const ways = [plain.isEmpty ? [] : character(plain.ranges), escapes];
    return this.rules.add(choice([...ways, set.isAll ? [...BY_CODE, literal("\\/")] : []].flat()));
  }
}
