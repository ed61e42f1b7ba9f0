// Splits a model's output into reasoning, content and tool calls while it is being written, and
// tells the guide what may be written next.

import { isRecord, tryParseJson } from "../../text/json.ts";
import type { CallContext, Dialect } from "../dialects/dialect.ts";
import type { Format, Toolset } from "../guide/constraints.ts";
import type { Expectation, Guide } from "../guide/guide.ts";
import { THINK_CLOSE, THINK_OPEN, type ThinkingState } from "../markup.ts";
import { Cursor, type Reading, waitFor } from "./cursor.ts";
import { ReplyWriter, TrailingSpace } from "./reply-writer.ts";

export interface ReplyShape {
  thinking: ThinkingState;
  dialect: Dialect;
  /** Without tools, the markup of a call is plain text. */
  tools: Toolset;
  mustCall?: boolean;
  parallelToolCalls?: boolean;
  /** Binds the content. Unless a call is forced, the reply is either that or calls. */
  format?: Format;
  /** The start of the content, if the prompt holds it. */
  written?: string;
}

export class ReplyParser {
  isReasoning: boolean;
  /** Set when reasoning was closed for the model, which must then say something. */
  owesAnswer = false;
  readonly #cursor: Cursor;
  readonly #decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  readonly #openers: readonly string[];
  readonly #reading: Reading;
  /** The reasoning from its first possible call on. */
  #held = "";

  /** Unless `isLive`, the text exists already, and the guide only lends its thread. */
  constructor(
    private readonly shape: ReplyShape,
    private readonly writer: ReplyWriter,
    private readonly guide: Guide,
    private readonly isLive = true,
  ) {
    this.isReasoning = shape.thinking === "open";
    this.#cursor = new Cursor(isLive ? guide : undefined);
    this.#openers = shape.tools.names.length > 0 ? shape.dialect.openers : [];
    this.#reading = this.#readReply();
  }

  /** A character may be split between two pushes. An empty one sets the first expectation. */
  push(bytes: Uint8Array): Promise<void> {
    if (this.isLive) this.guide.write(bytes);
    this.#cursor.text += this.#decoder.decode(bytes, { stream: true });
    return this.#resume();
  }

  /** The bytes of an unfinished character are dropped. */
  async finish(end: "turn" | "cut"): Promise<void> {
    const { writer } = this;
    this.#cursor.end = end;
    await this.#resume();
    writer.content("", true);
    if (writer.openCall && end === "turn") writer.fail("its turn ended inside a call");

    const { format, written = "" } = this.shape;
    const hasEnded = (end === "turn" && !writer.problem) || writer.stopString !== undefined;
    if (!format?.schema || !hasEnded || writer.toolCalls.length > 0) return;
    const json = written + writer.contentText;
    const problem = await this.guide.thread.run(["check", format.schema, json], this.guide.signal);
    if (problem) writer.problem = `its reply does not satisfy the schema: ${problem}`;
  }

  /** Whether the reasoning so far holds a call, which an end of the turn would make real. */
  async holdsCall(): Promise<boolean> {
    return (await this.#callsIn(this.#held + this.#cursor.text)) !== undefined;
  }

  async #resume(): Promise<void> {
    for (let step = this.#reading.next(); step.value;) step = this.#reading.next(await step.value);
  }

  *#readReply(): Reading {
    const cursor = this.#cursor;
    const bound = this.#boundAnswer();
    if (this.shape.thinking === "optional") {
      cursor.expect(bound && { ...bound, leads: [...(bound.leads ?? []), THINK_OPEN] });
      const end = yield* cursor.matchSpaced([THINK_OPEN]);
      this.isReasoning = end !== undefined;
      cursor.take(end ?? 0);
    }
    if (this.isReasoning) {
      cursor.expect(undefined);
      yield* this.#readReasoning();
      cursor.expect(bound ? { exact: ["\n\n"] } : this.owesAnswer ? {} : undefined);
      if (this.#held && (yield* this.#recoverCalls())) return;
      cursor.take(bound ? ((yield* cursor.match("\n\n")) ?? 0) : yield* cursor.skip(/\n/));
    }
    if (bound) yield* this.#readBoundAnswer(bound);
    else yield* this.#readFreeAnswer();
  }

  /** How the answer must start, if it is bound. */
  #boundAnswer(): Expectation | undefined {
    const { format, mustCall, written } = this.shape;
    const leads = this.#openers.slice(0, 1);
    if (mustCall) return { leads, spaced: Boolean(written) };
    return format && { grammar: format.grammar, leads: written ? [] : leads };
  }

  // A call inside reasoning is real only if no answer follows. Until that is known, the reasoning
  // from the first possible call on is held back.
  *#readReasoning(): Reading {
    const cursor = this.#cursor;
    const markers = [THINK_CLOSE, ...this.#openers.slice(0, 1)];
    const pass = (text: string) => this.writer.reasoning(text);
    let marker = yield* cursor.passUntil(markers, pass);
    while (marker && marker !== THINK_CLOSE && !(yield* this.#mayStartCall(marker))) {
      pass(cursor.take(marker.length));
      marker = yield* cursor.passUntil(markers, pass);
    }
    yield* cursor.passUntil([THINK_CLOSE], (text) => (this.#held += text));
    cursor.take(THINK_CLOSE.length);
    this.isReasoning = false;
  }

  *#mayStartCall(opener: string): Reading<boolean> {
    const next = yield* this.#cursor.charAt(yield* this.#cursor.skip(/\s/, opener.length));
    return next === "<" || next === "{" || next === "[";
  }

  /** Writes the reasoning that was held back: as calls, if the turn ends here and it has any. */
  *#recoverCalls(): Reading<boolean> {
    const { writer } = this;
    // Where the answer is bound, it is sure to follow.
    const isLast =
      (!this.#boundAnswer() || this.#cursor.end) && (yield* this.#cursor.endsTurnAt(0));
    const found = isLast ? yield* waitFor(this.#callsIn(this.#held)) : undefined;
    writer.reasoning(found ? found.contentText : this.#held);
    for (const call of found?.toolCalls ?? []) {
      writer.startCall(call.name);
      writer.endCall(call.arguments);
    }
    return found !== undefined;
  }

  async #callsIn(text: string): Promise<ReplyWriter | undefined> {
    const { dialect, tools } = this.shape;
    const found = new ReplyWriter(() => {});
    const parser = new ReplyParser({ thinking: "none", dialect, tools }, found, this.guide, false);
    await parser.push(Buffer.from(text));
    await parser.finish("turn");
    return found.toolCalls.length > 0 && !found.problem ? found : undefined;
  }

  /** Content in a format, or calls and nothing else. */
  *#readBoundAnswer(bound: Expectation): Reading {
    const cursor = this.#cursor;
    const [opener] = this.#openers;
    const { mustCall, written = "" } = this.shape;
    if (this.isLive) this.guide.expect(bound, (mustCall ? "" : written) + cursor.text);
    let end = bound.leads!.length > 0 ? yield* cursor.matchSpaced([opener]) : undefined;
    if (end === undefined) {
      if (!mustCall) yield* cursor.passUntil([], (text) => this.writer.content(text));
      return;
    }
    for (; end !== undefined; end = yield* cursor.matchSpaced([opener])) {
      cursor.take(end - opener.length);
      if (!(yield* this.#readCalls(opener, false))) break;
      cursor.expect({ leads: [opener], spaced: true, mayEnd: true });
    }
    yield* cursor.takeRest();
    if (cursor.end === "turn" && this.writer.toolCalls.length === 0)
      this.writer.fail("it made no call");
  }

  *#readFreeAnswer(): Reading {
    const { writer } = this;
    const cursor = this.#cursor;
    // Whitespace next to a call is markup, so it waits for what comes after it.
    const space = new TrailingSpace();
    let afterCall = false;
    let isInLine = /[^\n]$/.test(this.shape.written?.slice(-1) ?? "");
    const pass = (piece: string) => {
      isInLine = !piece.endsWith("\n");
      const text = this.#openers.length > 0 ? space.pass(piece) : piece;
      if (!text) return;
      writer.content(afterCall && !writer.contentText ? text.trimStart() : text);
      afterCall = false;
    };

    for (let opener; ;) {
      opener = yield* cursor.passUntil(this.#openers, pass, () => this.#guardOpener());
      if (!opener) break;
      if (yield* this.#readCalls(opener, isInLine))
        [space.held, afterCall, isInLine] = ["", true, false];
      else if (this.#isCutInsideOpening(opener)) return;
      else pass(cursor.take(opener.length));
    }
    if (!afterCall) writer.content(space.held);
  }

  /** Text is free, but the token that ends an opener, such as `>[]`, must not begin a wrong call. */
  #guardOpener(): void {
    const { text } = this.#cursor;
    const { callStart } = this.shape.dialect;
    const last = this.#openers.find((opener) => opener.slice(0, -1) === text)?.at(-1);
    if (!last || !callStart) return this.#cursor.expect(undefined);
    const onlyFor = [`${last}[`, `${last}{`];
    this.#cursor.expect({ exact: [last + callStart], onlyFor, mayEnd: true }, text.length);
  }

  /** Whether the limit fell before a call's name was whole. Such a stub is not content. */
  #isCutInsideOpening(opener: string): boolean {
    const { text, end } = this.#cursor;
    return end === "cut" && /^\s*([<{[][^\n>}]*)?$/.test(text.slice(opener.length));
  }

  #readCalls(opener: string, isInProse: boolean): Reading<boolean> {
    const { writer, guide, isLive } = this;
    const cursor = this.#cursor;
    const { dialect, tools, parallelToolCalls } = this.shape;
    const thread = () => guide.thread;
    const context: CallContext = {
      cursor,
      writer,
      names: tools.names,
      allowsParallel: parallelToolCalls !== false,
      parametersOf: (name) => waitFor(tools.parameters(name, thread, guide.signal)),
      *endCall(rest) {
        if (!writer.openCall || writer.closed) return;
        const { name, arguments: streamed } = writer.openCall;
        const call = { name, json: streamed + rest, wasGuided: isLive && !cursor.hasWaitedForEnd };
        const problem = isRecord(tryParseJson(call.json))
          ? yield* waitFor(tools.problemWith(call, thread, guide.signal))
          : "it is not a JSON object";
        if (problem) writer.fail(`its call to "${name}" does not satisfy the schema: ${problem}`);
        else writer.endCall(rest);
      },
    };
    return dialect.readCalls(context, opener, isInProse);
  }
}
