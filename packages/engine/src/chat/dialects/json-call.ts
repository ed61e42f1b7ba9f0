// A call written as `{"name": …, "arguments": …}`, which several dialects share.

import type { Reading } from "../parser/cursor.ts";
import type { CallContext } from "./dialect.ts";

/**
 * Starts a call, if the object at `from` is one, and writes its arguments but for their last brace.
 * With "no call", nothing is taken.
 */
export function* readCallObject(
  context: CallContext,
  from: number,
  isInProse: boolean,
): Reading<"whole" | "cut off" | "no call"> {
  const { cursor, writer, names } = context;
  const exact = names.map((name) => `{"name": ${JSON.stringify(name)}, "arguments":`);
  cursor.expect({ exact, spaced: true, onlyFor: isInProse ? ["{"] : undefined }, from);
  const nameStart = yield* cursor.matchSpaced(["{", '"name"', ":", '"'], from);
  const nameEnd = nameStart && (yield* cursor.skip(/[^"\\\n]/, nameStart));
  const start = nameEnd && (yield* cursor.matchSpaced(['"', ",", '"arguments"', ":"], nameEnd));
  const name = cursor.text.slice(nameStart, nameEnd);
  if (!start || !names.includes(name)) return "no call";

  writer.startCall(name);
  cursor.take(start);
  cursor.expect({ grammar: (yield* context.parametersOf(name)).grammar });
  cursor.take(yield* cursor.skip(/\s/));
  const brackets = new Brackets();
  while (!brackets.isClosed && (yield* cursor.charAt(0)) !== undefined) {
    const text = cursor.take(brackets.scan(cursor.text));
    writer.arguments(brackets.isClosed ? text.slice(0, -1) : text);
  }
  return brackets.isClosed && (yield* cursor.takeCloser("}")) ? "whole" : "cut off";
}

/** Finds where a JSON object ends. */
class Brackets {
  isClosed = false;
  #depth = 0;
  #inString = false;
  #escaped = false;

  /** How much of `text` belongs to the object. */
  scan(text: string): number {
    for (let i = 0; i < text.length; i++) {
      const character = text[i];
      if (this.#escaped) this.#escaped = false;
      else if (character === '"') this.#inString = !this.#inString;
      else if (this.#inString) this.#escaped = character === "\\";
      else if (character === "{") this.#depth++;
      else if (character === "}" && --this.#depth === 0) {
        this.isClosed = true;
        return i + 1;
      }
    }
    return text.length;
  }
}
