// Text that is still arriving, for parsers written as generators. Each method yields until more
// text could no longer change its answer, so a parser cannot tell how its input was split.

import type { Expectation, Guide } from "../guide/guide.ts";

/** A step of a parser. It yields nothing to wait for text, or a promise to wait for that. */
export type Reading<T = void> = Generator<Promise<unknown> | undefined, T, unknown>;

export function* waitFor<T>(promise: Promise<T>): Reading<T> {
  return (yield promise) as T;
}

export type TextSink = (text: string) => void;

export class Cursor {
  /** What has arrived and is not yet taken. */
  text = "";
  /** "turn" if the model ended its turn; "cut" if it was stopped. */
  end: "turn" | "cut" | undefined;
  /** Set by `takeRest`: nothing was expected of the text from there on. */
  hasWaitedForEnd = false;

  /** Without a guide, the text is not being generated, and nothing can be expected of it. */
  constructor(private readonly guide?: Guide) {}

  /** Says what must be written from `from` on, until the next call. Undefined leaves it free. */
  expect(expectation: Expectation | undefined, from = 0): void {
    this.guide?.expect(expectation, this.text.slice(from));
  }

  take(length: number): string {
    const taken = this.text.slice(0, length);
    this.text = this.text.slice(length);
    return taken;
  }

  /** Undefined past the end. */
  *charAt(index: number): Reading<string | undefined> {
    while (index >= this.text.length && !this.end) yield undefined;
    return this.text[index];
  }

  /** Where `literal` ends, if it starts at `from`. */
  *match(literal: string, from = 0): Reading<number | undefined> {
    for (let i = 0; i < literal.length; i++) {
      if ((yield* this.charAt(from + i)) !== literal[i]) return undefined;
    }
    return from + literal.length;
  }

  /** Like `match`, for several literals with any whitespace before each. */
  *matchSpaced(literals: readonly string[], from = 0): Reading<number | undefined> {
    let index: number | undefined = from;
    for (const literal of literals) {
      index = yield* this.match(literal, yield* this.skip(/\s/, index));
      if (index === undefined) break;
    }
    return index;
  }

  /** Where the run of characters of a class ends. */
  *skip(characters: RegExp, from = 0): Reading<number> {
    for (let index = from; ; index++) {
      const character = yield* this.charAt(index);
      if (character === undefined || !characters.test(character)) return index;
    }
  }

  /** Whether only whitespace follows, and then the end of the model's turn. */
  *endsTurnAt(from: number): Reading<boolean> {
    return (yield* this.skip(/\s/, from)) >= this.text.length && this.end === "turn";
  }

  /** All that is left, once the reply has ended. */
  *takeRest(): Reading<string> {
    this.expect(undefined);
    this.hasWaitedForEnd = true;
    while (!this.end) yield undefined;
    return this.take(Infinity);
  }

  /** Takes a closing tag, which a model may forget. False if the text was cut off before its end. */
  *takeCloser(tag: string): Reading<boolean> {
    const end = yield* this.matchSpaced([tag]);
    const cutOff = end === undefined && this.end === "cut" && tag.startsWith(this.text.trimStart());
    this.take(cutOff ? Infinity : (end ?? 0));
    return !cutOff;
  }

  /**
   * Passes text on as it comes, up to the first marker, which it returns and leaves in place.
   * `onWait` is called before each wait, when `text` is what could still grow into a marker.
   */
  *passUntil(
    markers: readonly string[],
    sink: TextSink,
    onWait?: () => void,
  ): Reading<string | undefined> {
    for (;;) {
      const { index, marker } = findMarker(this.text, markers, Boolean(this.end));
      if (index > 0) sink(this.take(index));
      if (marker !== undefined || this.end) return marker;
      onWait?.();
      yield undefined;
    }
  }
}

/**
 * The marker that is complete first, and where it starts. Without one, where the tail starts that
 * could still grow into a marker, unless the text is `final`.
 */
export function findMarker(
  text: string,
  markers: readonly string[],
  final: boolean,
): { index: number; marker?: string } {
  let found: { index: number; marker: string } | undefined;
  let foundEnd = Infinity;
  for (const marker of markers) {
    const index = text.indexOf(marker);
    if (index < 0 || index + marker.length >= foundEnd) continue;
    found = { index, marker };
    foundEnd = index + marker.length;
  }
  if (found) return found;

  let tail = text.length;
  for (const marker of final ? [] : markers) {
    let index = text.indexOf(marker[0], text.length - marker.length + 1);
    while (index >= 0 && !marker.startsWith(text.slice(index))) {
      index = text.indexOf(marker[0], index + 1);
    }
    if (index >= 0) tail = Math.min(tail, index);
  }
  return { index: tail };
}
