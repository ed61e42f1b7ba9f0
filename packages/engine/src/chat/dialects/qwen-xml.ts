// Qwen's XML calls, as in Qwen3-Coder and from Qwen3.5 on. A call whose tags are all in their places
// is guided and streamed here. Values have no escapes, so a tag in any other place may be text or a
// slip: from there on the rest of the turn is held back, and xml-settle.ts decides.

import type { Expectation } from "../guide/guide.ts";
import * as markup from "../markup.ts";
import type { Cursor, Reading } from "../parser/cursor.ts";
import type { Parameter, Parameters } from "../schema/prepare.ts";
import type { CallContext, Dialect } from "./dialect.ts";
import { settle } from "./xml-settle.ts";
import { ValueEncoder } from "./xml-value.ts";

const { CALL_OPEN, CALL_CLOSE, FUNCTION_OPEN, FUNCTION_CLOSE, PARAMETER_OPEN, PARAMETER_CLOSE } =
  markup;
const TAGS = [
  CALL_OPEN,
  CALL_CLOSE,
  FUNCTION_OPEN,
  FUNCTION_CLOSE,
  PARAMETER_OPEN,
  PARAMETER_CLOSE,
];
/** The newline before a tag is no part of a value. */
const VALUE_ENDS = [...TAGS.map((tag) => `\n${tag}`), ...TAGS];
const ANY_TEXT: Expectation = {};

export const qwenXml: Dialect = {
  recognises: (template) => template.includes(FUNCTION_OPEN),
  endTokens: ["<|im_end|>", "<|endoftext|>"],
  form: "xml",
  // Qwen3-Coder often leaves out the first.
  openers: [CALL_OPEN, FUNCTION_OPEN],

  *readCalls(context, opener, isInProse) {
    const { cursor, names } = context;
    if (opener === FUNCTION_OPEN) return !isInProse && (yield* readBareCall(context));
    const leads = names.map(headerOf);
    const onlyFor = isInProse ? [FUNCTION_OPEN] : undefined;
    cursor.expect({ leads: [...leads, CALL_OPEN], spaced: true, onlyFor }, opener.length);
    const again = yield* cursor.matchSpaced([CALL_OPEN], opener.length);
    if (again) cursor.expect({ leads, spaced: true, onlyFor }, again);
    const header = yield* nameAt(cursor, FUNCTION_OPEN, again ?? opener.length);
    if (!header || !names.includes(header.name)) return false;
    context.writer.startCall(header.name);
    const parameters = yield* context.parametersOf(header.name);
    yield* new CallReader(context, header.name, parameters).read(header.end);
    return true;
  },
};

const headerOf = (name: string) => `${FUNCTION_OPEN}${name}>`;

/** The name in a tag that starts at `from`, after any whitespace, and where that tag ends. */
function* nameAt(
  cursor: Cursor,
  tag: string,
  from: number,
): Reading<{ name: string; end: number } | undefined> {
  const start = yield* cursor.matchSpaced([tag], from);
  const end = start && (yield* cursor.skip(/[^<>\n]/, start));
  if (!end || end === start || cursor.text[end] !== ">") return undefined;
  return { name: cursor.text.slice(start, end), end: end + 1 };
}

/** Without its opener, a call counts only if the whole rest of the turn bears that out. */
function* readBareCall(context: CallContext): Reading<boolean> {
  const { cursor, names } = context;
  const header = yield* nameAt(cursor, FUNCTION_OPEN, 0);
  if (!header || !names.includes(header.name)) return false;
  const text = yield* cursor.takeRest();
  if (cursor.end === "turn" && (yield* writeSettled(context, text))) return true;
  cursor.text = text;
  return false;
}

/** Writes the calls in the rest of a turn. False if it has no safe reading. */
function* writeSettled(context: CallContext, text: string): Reading<boolean> {
  const { writer, names } = context;
  const tools = new Map<string, Parameters>();
  for (const name of names) {
    if (text.includes(headerOf(name))) tools.set(name, yield* context.parametersOf(name));
  }
  const pieces = settle(text, tools);
  for (const piece of pieces ?? []) {
    if (typeof piece === "string") {
      writer.content(writer.contentText ? piece.trimEnd() : piece.trim());
      continue;
    }
    if (!writer.openCall) writer.startCall(piece.name);
    const streamed = writer.openCall?.arguments ?? "";
    if (!piece.arguments.startsWith(streamed)) return false;
    yield* context.endCall(piece.arguments.slice(streamed.length));
  }
  return pieces !== undefined;
}

class CallReader {
  readonly #cursor: Cursor;
  readonly #given = new Set<string>();
  /** What was taken of the call, in case it has to be settled. */
  #taken = "";
  /** The last value. It ends only once the tags after it have shown that it does. */
  #value: ValueEncoder | undefined;
  #isValueFree = false;

  constructor(
    private readonly context: CallContext,
    private readonly name: string,
    private readonly parameters: Parameters,
  ) {
    this.#cursor = context.cursor;
  }

  /** `from` is the end of the function's tag. */
  *read(from: number): Reading {
    const { context } = this;
    if (yield* this.#readPlainly(from)) {
      return yield* context.endCall(this.#value ? `${this.#value.end()}}` : "{}");
    }
    const text = this.#taken + (yield* this.#cursor.takeRest());
    if (this.#cursor.end === "turn" && !(yield* writeSettled(context, text)))
      context.writer.fail(`the tags of its call to "${this.name}" have no safe reading`);
  }

  /** False at the first tag that is out of place. */
  *#readPlainly(from: number): Reading<boolean> {
    const cursor = this.#cursor;
    for (let at: number | undefined = from; at !== undefined;) {
      at = yield* this.#expectTag(at);
      const tag: { name: string; end: number } | undefined = yield* nameAt(
        cursor,
        PARAMETER_OPEN,
        at,
      );
      if (!tag) return yield* this.#readEnd(at);
      const parameter: Parameter | undefined =
        this.parameters.named.get(tag.name) ?? this.parameters.other;
      if (!parameter || this.#given.has(tag.name)) return false;
      this.#write(`${this.#value ? `${this.#value.end()},` : "{"}${JSON.stringify(tag.name)}:`);
      this.#given.add(tag.name);
      this.#take(tag.end);
      at = yield* this.#readValue(parameter);
    }
    return false;
  }

  /** Expects a parameter or the end. Gives where that starts: a closing tag may come twice. */
  *#expectTag(at: number): Reading<number> {
    const cursor = this.#cursor;
    const { named, other } = this.parameters;
    const left = [...named].filter(([name]) => !this.#given.has(name));
    const tagOf = (name: string) => `${PARAMETER_OPEN}${name}>`;
    const exact = left.flatMap(([name, { grammar }]) => (grammar ? `${tagOf(name)}\n` : []));
    const leads = left.flatMap(([name, { grammar }]) => (grammar ? [] : tagOf(name)));
    if (other) leads.push(PARAMETER_OPEN);
    if (this.#isComplete) leads.push(FUNCTION_CLOSE, CALL_CLOSE);
    // After a free value, other text shows that its closing tag was only text too.
    const onlyFor = this.#isValueFree
      ? [PARAMETER_OPEN, FUNCTION_CLOSE, CALL_CLOSE, CALL_OPEN]
      : undefined;
    const expectation = { exact, leads, onlyFor, spaced: true, mayEnd: this.#isComplete };

    const last = this.#value ? PARAMETER_CLOSE : headerOf(this.name);
    cursor.expect({ ...expectation, leads: [...leads, last] }, at);
    const again = yield* cursor.matchSpaced([last], at);
    if (again) cursor.expect(expectation, again);
    return again ?? at;
  }

  /** Streams a value up to its closing tag, and gives where that ends. */
  *#readValue({ types, grammar }: Parameter): Reading<number | undefined> {
    const cursor = this.#cursor;
    const value = (this.#value = new ValueEncoder(types));
    this.#isValueFree = !grammar;
    cursor.expect(grammar ? { exact: ["\n"] } : ANY_TEXT);
    const onOwnLines = (yield* cursor.charAt(0)) === "\n";
    cursor.expect(grammar ? { grammar } : ANY_TEXT, onOwnLines ? 1 : 0);
    // The opening newline stays in place, since an empty value may share it with its closing tag.
    let toDrop = onOwnLines ? 1 : 0;
    const end = yield* cursor.passUntil(VALUE_ENDS, (text) => {
      this.#taken += text;
      this.#write(value.write(text.slice(toDrop)));
      toDrop = 0;
    });
    const isCloser = end === `\n${PARAMETER_CLOSE}` || (end === PARAMETER_CLOSE && !onOwnLines);
    return isCloser ? end.length : undefined;
  }

  *#readEnd(at: number): Reading<boolean> {
    const cursor = this.#cursor;
    const inner = yield* cursor.matchSpaced([FUNCTION_CLOSE], at);
    if (!inner || !this.#isComplete) return false;
    cursor.expect(undefined);
    const end = yield* cursor.matchSpaced([CALL_CLOSE], inner);
    if (!end) return false;
    // Text after these tags may show that they were part of the last value.
    const isLast = (yield* cursor.skip(/\s/, end)) >= cursor.text.length;
    if (!isLast && !(yield* cursor.matchSpaced([CALL_OPEN], end))) return false;
    cursor.take(end);
    return true;
  }

  get #isComplete(): boolean {
    return [...this.parameters.named].every(([name, p]) => !p.required || this.#given.has(name));
  }

  #take(length: number): void {
    this.#taken += this.#cursor.take(length);
  }

  #write(json: string): void {
    this.context.writer.arguments(json);
  }
}
