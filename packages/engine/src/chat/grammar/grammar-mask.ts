// A grammar as a token mask. Tokens are tried against it only when the sampler asks about them.

import type { TokenMask } from "../../sampling/sampler.ts";
import type { Spelling } from "../../text/vocabulary.ts";
import { END, type Rule, type State } from "./rules.ts";

/** Nested alternatives multiply. Any thread can be finished, so dropping some only narrows. */
const MOST_THREADS = 4096;

export class GrammarMask implements TokenMask {
  #state: State;
  /** The states one byte on, which all tokens that start with that byte share. */
  #afterFirstByte: (State | undefined)[] = [];

  constructor(
    grammar: Rule,
    private readonly spelling: Spelling,
    private readonly endOfTurn: ReadonlySet<number>,
  ) {
    this.#state = grammar(() => [END]);
  }

  allows(token: number): boolean {
    return this.endOfTurn.has(token) ? this.#state.includes(END) : this.#after(token).length > 0;
  }

  accept(token: number): void {
    if (this.endOfTurn.has(token)) return;
    this.#state = this.#after(token);
    this.#afterFirstByte = [];
  }

  #after(token: number): State {
    const first = this.spelling.firstByte(token);
    if (first === undefined) return [];
    let state = (this.#afterFirstByte[first] ??= advance(this.#state, first));
    if (state.length === 0) return state;
    const bytes = this.spelling.bytes(token);
    for (let i = 1; i < bytes.length && state.length > 0; i++) state = advance(state, bytes[i]);
    return state;
  }
}

function advance(state: State, byte: number): State {
  const next = [];
  for (const thread of state) {
    for (const successor of thread(byte)) next.push(successor);
    if (next.length >= MOST_THREADS) break;
  }
  return next;
}
