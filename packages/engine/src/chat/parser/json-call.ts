// Tool calls written as `{"name": …, "arguments": …}`: one between tags, or a list after a marker.

import { isRecord, parseJson, stringifyJson, tryParseJson } from "../../text/json.ts";
import * as markup from "../markup.ts";
import type { Cursor, Reading } from "./cursor.ts";
import type { ReplyWriter } from "./reply-writer.ts";

type Outcome = "whole" | "cut off" | "no call";

/** Reads a call at the cursor. False, with nothing taken, if what stands there is not one. */
export function* readJsonCall(cursor: Cursor, writer: ReplyWriter): Reading<boolean> {
  const start = yield* cursor.match(markup.CALL_OPEN);
  const outcome = start === undefined ? "no call" : yield* readObject(cursor, writer, start);
  if (outcome === "whole" && (yield* cursor.takeCloser(markup.CALL_CLOSE))) writer.endCall();
  return outcome !== "no call";
}

/** Like `readJsonCall`, for all the calls of a list. Granite starts one with either opener. */
export function* readCallList(
  cursor: Cursor,
  writer: ReplyWriter,
  opener: string,
): Reading<boolean> {
  let start = (yield* cursor.matchSpaced([opener, "["])) ?? (yield* cursor.match(opener));
  let found = false;
  while (start !== undefined) {
    const outcome = yield* readObject(cursor, writer, start);
    if (outcome === "no call") break;
    if (outcome === "whole") writer.endCall();
    found = true;
    start = yield* cursor.matchSpaced([","]);
  }
  if (found && (yield* cursor.takeCloser("]"))) yield* cursor.takeCloser(markup.CALL_CLOSE);
  return found;
}

/** Starts a call and writes its arguments, if the object at `from` is one. */
function* readObject(cursor: Cursor, writer: ReplyWriter, from: number): Reading<Outcome> {
  const nameStart = yield* cursor.matchSpaced(["{", '"name"', ":", '"'], from);
  const nameEnd = nameStart && (yield* cursor.skip(/[^"\\\n]/, nameStart));
  const brace =
    nameEnd && (yield* cursor.matchSpaced(['"', ",", '"arguments"', ":", "{"], nameEnd));
  if (!brace || nameEnd === nameStart) return yield* readUnusualObject(cursor, writer, from);

  writer.startCall(cursor.text.slice(nameStart, nameEnd));
  cursor.take(brace - 1);
  const brackets = new Brackets(0);
  while (!brackets.done && (yield* cursor.charAt(0)) !== undefined) {
    writer.arguments(cursor.take(brackets.scan(cursor.text)));
  }

  const rest = new Brackets(1);
  while (!rest.done && (yield* cursor.charAt(0)) !== undefined) cursor.take(rest.scan(cursor.text));
  return brackets.done ? "whole" : "cut off";
}

/** With its keys in another order, or its arguments in a string, a call is read whole. */
function* readUnusualObject(cursor: Cursor, writer: ReplyWriter, from: number): Reading<Outcome> {
  let end = yield* cursor.matchSpaced(["{"], from);
  if (end === undefined) return "no call";
  const brackets = new Brackets(1);
  while (!brackets.done && (yield* cursor.charAt(end)) !== undefined) {
    end += brackets.scan(cursor.text.slice(end));
  }
  const text = cursor.text.slice(from, end);
  const call = tryParseJson(text) && parseJson(text);
  if (!isRecord(call) || typeof call.name !== "string" || !call.name) return "no call";

  cursor.take(end);
  const given = call.arguments ?? call.parameters ?? {};
  writer.startCall(call.name);
  writer.arguments(typeof given === "string" ? given : stringifyJson(given));
  return "whole";
}

/** Finds where a JSON object ends. A tag outside any string ends it too, however broken it is. */
class Brackets {
  done = false;
  #inString = false;
  #escaped = false;

  constructor(private depth: number) {}

  /** How much of `text` belongs to the object. */
  scan(text: string): number {
    for (let i = 0; i < text.length; i++) {
      const character = text[i];
      if (this.#escaped) this.#escaped = false;
      else if (character === '"') this.#inString = !this.#inString;
      else if (this.#inString) this.#escaped = character === "\\";
      else if (character === "{") this.depth++;
      else if (character === "<" || (character === "}" && --this.depth === 0)) {
        this.done = true;
        return character === "<" ? i : i + 1;
      }
    }
    return text.length;
  }
}
