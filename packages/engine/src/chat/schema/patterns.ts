// Regular expressions as automata, in which patterns, formats and lengths can be combined.

import { CharSet, DFA, type Element, JS, NFA, type NoParent } from "refa";

type Piece = NoParent<Element>;
type Alternatives = readonly { elements: readonly Piece[] }[];
/** Whether the text so far is empty. Undefined if that depends on the text. */
type AtStart = boolean | undefined;

const OPTIONS = { maxCharacter: 0x10ffff };
const MOST_STATES = 4096;
export const ALL_CHARACTERS = CharSet.all(OPTIONS.maxCharacter);

const states = () => new DFA.LimitedNodeFactory(MOST_STATES);

/** The standard asks for Unicode mode, which refuses harmless escapes that people write, like \_. */
export function regExpOf(pattern: string): RegExp {
  const mended = pattern.replace(/\\(.)/gs, (escape, character: string) =>
    /[ !"#%&',\-:;<=>@_`~]/.test(character)
      ? String.raw`\x${character.charCodeAt(0).toString(16)}`
      : escape,
  );
  return new RegExp(mended, "u");
}

/** The strings in which a pattern finds a match. It throws if no small automaton does that. */
export function matching(pattern: string): DFA {
  const { alternatives } = JS.Parser.fromLiteral(regExpOf(pattern)).parse().expression;
  const later = followedBy(alternatives, NFA.all(OPTIONS), false);
  later.prepend(NFA.fromFA(ofLength(1, Infinity)));
  later.union(followedBy(alternatives, NFA.all(OPTIONS), true));
  return minimal(DFA.fromFA(later, states()));
}

export function ofLength(least: number, most: number): DFA {
  const automaton = DFA.empty(OPTIONS);
  const factory = states();
  let state = automaton.initial;
  for (let length = 0; ; length++) {
    if (length >= least) automaton.finals.add(state);
    if (length === most) return automaton;
    const isLast = length >= least && most === Infinity;
    const next = isLast ? state : factory.createNode();
    state.link(next, ALL_CHARACTERS);
    if (isLast) return automaton;
    state = next;
  }
}

export function oneOf(strings: readonly string[]): DFA {
  const words = strings.map((text) => Array.from(text, (character) => character.codePointAt(0)!));
  return DFA.fromWords(words, OPTIONS);
}

export function both(a: DFA, b: DFA): DFA {
  return minimal(DFA.fromIntersection(a, b, states()));
}

export function not(automaton: DFA): DFA {
  const others = automaton.copy();
  others.complement();
  return others;
}

function minimal(automaton: DFA): DFA {
  automaton.minimize();
  return automaton;
}

/** A match and then `rest`. It is built from the right, so that a lookahead can narrow the rest. */
function followedBy(alternatives: Alternatives, rest: NFA, atStart: AtStart): NFA {
  const all = NFA.empty(OPTIONS);
  for (const { elements } of alternatives) {
    const firstToConsume = elements.findIndex(({ type }) => type !== "Assertion");
    const startsAt = (i: number) =>
      i > firstToConsume && firstToConsume >= 0 ? atStart && undefined : atStart;
    all.union(
      elements.reduceRight((tail, piece, i) => prepend(piece, tail, startsAt(i)), rest.copy()),
    );
  }
  return all;
}

function prepend(piece: Piece, rest: NFA, atStart: AtStart): NFA {
  if (piece.type === "Unknown") throw new Error("it has a back-reference");
  if (piece.type === "CharacterClass" || !hasAssertion(piece)) {
    rest.prepend(NFA.fromRegex(piece, OPTIONS));
    return rest;
  }
  if (piece.type === "Alternation") return followedBy(piece.alternatives, rest, atStart);
  if (piece.type === "Quantifier") {
    if (piece.max > 1) throw new Error("it repeats an assertion");
    const absent = piece.min === 0 ? [{ elements: [] }] : [];
    return followedBy([...piece.alternatives, ...absent], rest, atStart);
  }
  if (piece.kind === "ahead") {
    const ahead = DFA.fromFA(followedBy(piece.alternatives, NFA.all(OPTIONS), atStart), states());
    return NFA.fromFA(both(DFA.fromFA(rest, states()), piece.negate ? not(ahead) : ahead));
  }
  // To refa, ^ says that no character lies behind.
  const [behind, ...more] = piece.alternatives.flatMap(({ elements }) => elements);
  const isCaret = piece.negate && behind?.type === "CharacterClass" && behind.characters.isAll;
  if (!isCaret || more.length > 0 || atStart === undefined) throw new Error("it looks behind");
  return atStart ? rest : NFA.empty(OPTIONS);
}

function hasAssertion(piece: Piece): boolean {
  if (piece.type === "Assertion") return true;
  return (
    "alternatives" in piece &&
    piece.alternatives.some(({ elements }) => elements.some(hasAssertion))
  );
}
