// A choice between fixed texts, followed byte by byte. Tags and names need no more than this, so
// they cost no trip to the grammar thread.

/** Whitespace that may come before a tag. Bounded, so that a model cannot fill its reply with it. */
const MOST_SPACES = 8;
const SPACES = new Set(Buffer.from(" \t\r\n"));

interface Literal {
  readonly bytes: Uint8Array;
  /** Whether a token may go on past its end. */
  readonly isOpen: boolean;
}

/** A state: the literals that fit so far. The states after it are made when they are first reached. */
export class Literals {
  readonly #next: (Literals | null | undefined)[] = [];
  readonly #isPassed: boolean;

  private constructor(
    private readonly live: readonly Literal[],
    /** Bytes of them that are written. */
    readonly depth: number,
    private readonly spacesLeft: number,
  ) {
    this.#isPassed = live.some(({ bytes, isOpen }) => isOpen && bytes.length === depth);
  }

  static of(closed: readonly string[], open: readonly string[], isSpaced: boolean): Literals {
    const literals = (texts: readonly string[], isOpen: boolean) =>
      texts.map((text) => ({ bytes: Buffer.from(text), isOpen }));
    const live = [...literals(closed, false), ...literals(open, true)];
    return new Literals(live, 0, isSpaced ? MOST_SPACES : 0);
  }

  /** Undefined if the bytes do not fit. */
  after(bytes: Uint8Array, start = 0, end = bytes.length): Literals | undefined {
    let state = end > start ? this.#step(bytes[start]) : this;
    for (let i = start + 1; state && i < end; i++) state = state.#step(bytes[i]);
    return state ?? undefined;
  }

  #step(byte: number): Literals | null {
    if (this.#isPassed) return this;
    const known = this.#next[byte];
    if (known !== undefined) return known;
    const { live, depth, spacesLeft } = this;
    const fitting = live.filter(({ bytes }) => bytes[depth] === byte);
    if (fitting.length > 0) return (this.#next[byte] = new Literals(fitting, depth + 1, 0));
    const isSpace = spacesLeft > 0 && SPACES.has(byte);
    return (this.#next[byte] = isSpace ? new Literals(live, 0, spacesLeft - 1) : null);
  }
}
