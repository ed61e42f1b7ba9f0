// The mask of one reply. The parser knows where in the reply the model is, and says what it expects
// there; the guide refuses the tokens that do not fit.

import type { TokenMask } from "../../sampling/sampler.ts";
import { bestAllowed, type Shortlist } from "../../sampling/shortlist.ts";
import { bytesOf, type TokenTable } from "../../text/token-table.ts";
import { GrammarThread } from "../grammar/threads.ts";
import { Literals } from "./literals.ts";

/** What may come next. If it names no text and no grammar, any text may, but no control token. */
export interface Expectation {
  /** Texts after which something else will be expected, so that no token may go past their end. */
  readonly exact?: readonly string[];
  /** Texts that may go on in any way. */
  readonly leads?: readonly string[];
  /** Whether some whitespace may come before those texts. */
  readonly spaced?: boolean;
  /** One more alternative. It says for itself where the turn may end. */
  readonly grammar?: string;
  /** Whether the turn may end in place of a text. */
  readonly mayEnd?: boolean;
  /** These constrain the text only once it starts like one of them. Any other text is free. */
  readonly onlyFor?: readonly string[];
}

interface Place {
  readonly expectation: Expectation;
  literals: Literals | undefined;
  triggers: Literals | undefined;
  /** "new" until the thread has it, and "out" once the text has left it. */
  grammar: "new" | "running" | "out";
  /** What is written, but not yet sent to the thread. */
  unsent: string;
}

export interface GuideParts {
  readonly table: TokenTable;
  readonly endTokens: ReadonlySet<number>;
  /** The control tokens that are markup, and so spell their names. */
  readonly markup: ReadonlyMap<number, Uint8Array>;
}

const asText = (bytes: Uint8Array) => String.fromCharCode(...bytes);

export class Guide implements TokenMask, Disposable {
  signal: AbortSignal | undefined;
  #place: Place | undefined;
  #thread: GrammarThread | undefined;

  constructor(private readonly parts: GuideParts) {}

  /** This reply's own thread. */
  get thread(): GrammarThread {
    return (this.#thread ??= GrammarThread.take());
  }

  /** `written` is what the model has written of it already. */
  expect(expectation: Expectation | undefined, written: string): void {
    this.#place = undefined;
    if (!expectation) return;
    const { exact = [], leads = [], spaced = false, grammar, onlyFor } = expectation;
    const isAnyText = exact.length + leads.length === 0 && grammar === undefined;
    this.#place = {
      expectation,
      literals: Literals.of(exact, isAnyText ? [""] : leads, spaced),
      triggers: onlyFor && Literals.of([], onlyFor, true),
      grammar: grammar === undefined ? "out" : "new",
      unsent: "",
    };
    this.write(Buffer.from(written));
  }

  write(bytes: Uint8Array): void {
    const place = this.#place;
    if (!place) return;
    place.literals = place.literals?.after(bytes);
    place.triggers = place.triggers?.after(bytes);
    if (place.grammar !== "out") place.unsent += Buffer.from(bytes).toString("latin1");
  }

  async allows(token: number): Promise<boolean> {
    const place = this.#place;
    if (!place || this.#fitsLiterals(place, token)) return true;
    if (place.grammar === "new") {
      const task = ["start", place.expectation.grammar!, this.#flush(place)] as const;
      place.grammar = (await this.thread.run([...task], this.signal)) ? "running" : "out";
    }
    const isEnd = this.parts.endTokens.has(token);
    const bytes = this.#bytes(token);
    if (place.grammar === "running") {
      const next = isEnd ? undefined : asText(bytes);
      const fits = await this.thread.run(["allows", this.#flush(place), next], this.signal);
      return fits && (isEnd || !this.#isControl(token));
    }
    // A token may have run on from the last place into text that does not fit. The parser copes.
    if (!place.literals) return true;
    return Boolean(place.expectation.onlyFor) && !isEnd && !place.triggers?.after(bytes);
  }

  async best(list: Shortlist): Promise<number[]> {
    const place = this.#place!;
    const { table, endTokens } = this.parts;
    const byLiterals = place.literals ? bestAllowed(list, (t) => this.#fitsLiterals(place, t)) : [];
    if (place.grammar !== "running") return byLiterals;
    const byGrammar = await this.thread.run(["best", list, table, endTokens], this.signal);
    return [...new Set([...byLiterals, ...byGrammar])];
  }

  [Symbol.dispose](): void {
    this.#thread?.[Symbol.dispose]();
    this.#thread = undefined;
  }

  // This may run for every token of the vocabulary, so it reads the table in place.
  #fitsLiterals({ literals, expectation }: Place, token: number): boolean {
    if (!literals) return false;
    const { table, endTokens, markup } = this.parts;
    if (endTokens.has(token)) return Boolean(expectation.mayEnd) && literals.depth === 0;
    const [start, end] = [table.starts[token], table.starts[token + 1]];
    if (start < end) return Boolean(literals.after(table.bytes, start, end));
    return markup.has(token) && Boolean(literals.after(markup.get(token)!));
  }

  #bytes(token: number): Uint8Array {
    return this.parts.markup.get(token) ?? bytesOf(this.parts.table, token);
  }

  #isControl(token: number): boolean {
    return bytesOf(this.parts.table, token).length === 0;
  }

  #flush(place: Place): string {
    const { unsent } = place;
    place.unsent = "";
    return unsent;
  }
}
