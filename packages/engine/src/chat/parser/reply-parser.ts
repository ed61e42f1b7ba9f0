// Splits a model's output into reasoning, content and tool calls while it is being written.

import type { Tool } from "../conversation.ts";
import * as markup from "../markup.ts";
import { Cursor, type Reading } from "./cursor.ts";
import { readCallList, readJsonCall } from "./json-call.ts";
import { ReplyWriter } from "./reply-writer.ts";
import { readXmlCall } from "./xml-call.ts";

export interface ReplyShape {
  thinking: markup.ThinkingState;
  /** Without tools, the markup of a call is plain text. */
  tools: readonly Tool[];
}

export class ReplyParser {
  isReasoning: boolean;
  readonly #cursor = new Cursor();
  readonly #decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  readonly #openers: readonly string[];
  readonly #reading: Reading;

  constructor(
    private readonly shape: ReplyShape,
    private readonly writer: ReplyWriter,
  ) {
    this.isReasoning = shape.thinking === "open";
    this.#openers = shape.tools.length > 0 ? [markup.CALL_OPEN, markup.CALL_LIST_OPEN] : [];
    this.#reading = this.#readReply();
  }

  /** A character may be split between two pushes. */
  push(bytes: Uint8Array): void {
    this.#cursor.text += this.#decoder.decode(bytes, { stream: true });
    this.#reading.next();
  }

  /** The bytes of an unfinished character are dropped. */
  finish(end: "turn" | "cut"): void {
    this.#cursor.end = end;
    this.#reading.next();
    this.writer.content("", true);
  }

  *#readReply(): Reading {
    const cursor = this.#cursor;
    if (this.shape.thinking === "optional") {
      const end = yield* cursor.matchSpaced([markup.THINK_OPEN]);
      this.isReasoning = end !== undefined;
      cursor.take(end ?? 0);
    }
    if (this.isReasoning) {
      yield* this.#readReasoning();
      cursor.take(yield* cursor.skip(/\n/));
    }
    yield* this.#readAnswer();
  }

  // A call inside reasoning is real only if no answer follows. Until that is known, the reasoning
  // from the first possible call on is held back.
  *#readReasoning(): Reading {
    const cursor = this.#cursor;
    const markers = [markup.THINK_CLOSE, ...this.#openers];
    const pass = (text: string) => this.writer.reasoning(text);
    let marker = yield* cursor.passUntil(markers, pass);
    while (marker && marker !== markup.THINK_CLOSE && !(yield* this.#mayStartCall(marker))) {
      pass(cursor.take(marker.length));
      marker = yield* cursor.passUntil(markers, pass);
    }

    let held = "";
    yield* cursor.passUntil([markup.THINK_CLOSE], (text) => (held += text));
    cursor.take(markup.THINK_CLOSE.length);
    this.isReasoning = false;
    if (held && (yield* cursor.endsTurnAt(0)) && this.#recoverCalls(held)) cursor.take(Infinity);
    else pass(held);
  }

  *#mayStartCall(opener: string): Reading<boolean> {
    const next = yield* this.#cursor.charAt(yield* this.#cursor.skip(/\s/, opener.length));
    return next === "<" || next === "{" || next === "[";
  }

  /** Writes the calls in some reasoning, if any is complete and to a declared tool. */
  #recoverCalls(reasoning: string): boolean {
    const { tools } = this.shape;
    const found = new ReplyWriter(() => {});
    const parser = new ReplyParser({ thinking: "none", tools }, found);
    parser.push(Buffer.from(reasoning));
    parser.finish("cut");
    const calls = found.toolCalls.filter(({ name }) => tools.some((tool) => tool.name === name));
    if (calls.length === 0) return false;

    this.writer.reasoning(found.contentText);
    for (const call of calls) {
      this.writer.startCall(call.name);
      this.writer.arguments(call.arguments);
      this.writer.endCall();
    }
    return true;
  }

  *#readAnswer(): Reading {
    const { writer } = this;
    const cursor = this.#cursor;
    // Whitespace next to a call is markup, so it waits for what comes after it.
    let space = "";
    let afterCall = false;
    const pass = (piece: string) => {
      const all = space + piece;
      const text = this.#openers.length > 0 ? all.trimEnd() : all;
      space = all.slice(text.length);
      if (!text) return;
      writer.content(afterCall && !writer.contentText ? text.trimStart() : text);
      afterCall = false;
    };

    for (let opener; (opener = yield* cursor.passUntil(this.#openers, pass));) {
      if (yield* this.#readCalls(opener)) [space, afterCall] = ["", true];
      else if (yield* this.#isCutInsideOpening(opener)) return;
      else pass(cursor.take(opener.length));
    }
    if (!afterCall) writer.content(space);
  }

  *#readCalls(opener: string): Reading<boolean> {
    return (
      (yield* readXmlCall(this.#cursor, this.writer, this.shape.tools)) ||
      (yield* readJsonCall(this.#cursor, this.writer)) ||
      (yield* readCallList(this.#cursor, this.writer, opener))
    );
  }

  /** Whether the limit fell before a call's name was whole. Such a stub is not content. */
  *#isCutInsideOpening(opener: string): Reading<boolean> {
    const cursor = this.#cursor;
    const start = yield* cursor.skip(/\s/, opener.length);
    if (start < cursor.text.length && !(yield* this.#mayStartCall(opener))) return false;
    const end = yield* cursor.skip(/[^\n>}]/, start);
    return end >= cursor.text.length && cursor.end === "cut";
  }
}
