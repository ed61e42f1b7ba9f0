// Qwen's XML tool calls, turned into JSON arguments while they are written.

import { tryParseJson } from "../../text/json.ts";
import type { Tool } from "../conversation.ts";
import * as markup from "../markup.ts";
import { jsonTypeOf, parameterTypes } from "../schema.ts";
import type { Cursor, Reading, TextSink } from "./cursor.ts";
import type { ReplyWriter } from "./reply-writer.ts";

const NAME_CHARACTER = /[^<>\n]/;
/** A longer value that is no object or array is a string, whatever it looks like. */
const LONGEST_SCALAR = 64;
const PYTHON_LITERALS = new Map([
  ["True", "true"],
  ["False", "false"],
  ["None", "null"],
]);

/** Reads a call at the cursor. False, with nothing taken, if what stands there is not one. */
export function* readXmlCall(
  cursor: Cursor,
  writer: ReplyWriter,
  tools: readonly Tool[],
): Reading<boolean> {
  const start = yield* cursor.matchSpaced([markup.CALL_OPEN, markup.FUNCTION_OPEN]);
  const name = start && (yield* takeName(cursor, start));
  if (!name) return false;

  const parameters = tools.find((tool) => tool.name === name)?.parameters ?? {};
  writer.startCall(name);
  let separator = "{";
  for (;;) {
    const tags = [markup.PARAMETER_OPEN, markup.FUNCTION_CLOSE, markup.CALL_CLOSE];
    const tag = yield* cursor.passUntil(tags, () => {});
    if (!tag) return true;
    if (tag !== markup.PARAMETER_OPEN) break;

    const key = yield* takeName(cursor, tag.length);
    if (!key) {
      cursor.take(tag.length);
      continue;
    }
    writer.arguments(`${separator}${JSON.stringify(key)}:`);
    separator = ",";
    const value = new ValueEncoder(parameterTypes(parameters, key), (t) => writer.arguments(t));
    if (!(yield* readValue(cursor, (text) => value.write(text)))) return true;
    value.end();
  }

  cursor.take((yield* cursor.match(markup.FUNCTION_CLOSE)) ?? 0);
  if (yield* cursor.takeCloser(markup.CALL_CLOSE)) {
    writer.arguments(separator === "{" ? "{}" : "}");
    writer.endCall();
  }
  return true;
}

/** Takes everything up to the `>` that ends a name, and returns the name. */
function* takeName(cursor: Cursor, start: number): Reading<string | undefined> {
  const end = yield* cursor.skip(NAME_CHARACTER, start);
  const name = cursor.text.slice(start, end).trim();
  if (!name || cursor.text[end] !== ">") return undefined;
  cursor.take(end + 1);
  return name;
}

/** Passes on a value without the one newline at each end. False if it never closes. */
function* readValue(cursor: Cursor, sink: TextSink): Reading<boolean> {
  // A value that starts on its tag's line may end on a line that it shares, too.
  const onOwnLines = (yield* cursor.charAt(0)) === "\n";
  const closers = [`\n${markup.PARAMETER_CLOSE}`, ...(onOwnLines ? [] : [markup.PARAMETER_CLOSE])];
  // The opening newline stays in place, since an empty value may share it with its closer.
  let toDrop = onOwnLines ? 1 : 0;
  const pass = (text: string) => {
    sink(text.slice(toDrop));
    toDrop = 0;
  };
  for (let closer; (closer = yield* cursor.passUntil(closers, pass));) {
    if (yield* structureFollows(cursor, closer.length)) {
      cursor.take(closer.length);
      return true;
    }
    pass(cursor.take(1));
  }
  return false;
}

function* structureFollows(cursor: Cursor, from: number): Reading<boolean> {
  if (yield* cursor.matchSpaced([markup.PARAMETER_OPEN], from)) return true;
  const end = yield* cursor.matchSpaced([markup.FUNCTION_CLOSE], from);
  if (end === undefined) return false;
  return (
    Boolean(yield* cursor.matchSpaced([markup.CALL_CLOSE], end)) || (yield* cursor.endsTurnAt(end))
  );
}

/** Writes a bare value as JSON. It starts as soon as the value can only be a string. */
class ValueEncoder {
  #held = "";
  #first: string | undefined;
  #isString = false;

  constructor(
    private readonly types: ReadonlySet<string>,
    private readonly sink: TextSink,
  ) {}

  write(text: string): void {
    this.#held += text;
    this.#first ??= text.trimStart()[0];
    if (this.#isString || !this.#mayBeOther()) this.#flushString();
  }

  end(): void {
    if (!this.#isString) {
      const trimmed = this.#held.trim();
      const json = PYTHON_LITERALS.get(trimmed) ?? trimmed;
      const type = jsonTypeOf(tryParseJson(json));
      if (type !== "string" && this.types.has(type)) return this.sink(json);
      this.#flushString();
    }
    this.sink('"');
  }

  #mayBeOther(): boolean {
    if (this.#first === undefined) return true;
    if (this.#first === "{") return this.types.has("object");
    if (this.#first === "[") return this.types.has("array");
    const onlyString = this.types.size === 1 && this.types.has("string");
    return !onlyString && this.#held.length <= LONGEST_SCALAR;
  }

  #flushString(): void {
    this.sink(JSON.stringify(this.#held).slice(this.#isString ? 1 : 0, -1));
    this.#held = "";
    this.#isString = true;
  }
}
