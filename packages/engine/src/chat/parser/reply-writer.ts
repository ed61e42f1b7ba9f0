// Where a parser puts what it finds. It emits the events, keeps the whole reply, trims whitespace
// that is only markup, and watches for what ends a reply early: a stop string or a lone call.

import { randomUUID } from "node:crypto";
import type { ToolCall } from "../conversation.ts";
import type { ReplyPart } from "../reply.ts";
import { findMarker } from "./cursor.ts";

export interface WriterOptions {
  stop?: readonly string[];
  parallelToolCalls?: boolean;
}

export class ReplyWriter {
  reasoningText = "";
  contentText = "";
  readonly toolCalls: ToolCall[] = [];
  openCall: ToolCall | undefined;
  stopString: string | undefined;
  /** Why what the model wrote cannot be used. */
  problem: string | undefined;
  /** Set once the reply is over, whatever the model writes next. */
  closed = false;
  readonly #reasoningSpace = new TrailingSpace();
  /** Content that may be the start of a stop string. */
  #held = "";

  constructor(
    private readonly emit: (part: ReplyPart) => void,
    private readonly options: WriterOptions = {},
  ) {}

  /** Whitespace at either end of the reasoning is dropped. */
  reasoning(piece: string): void {
    const text = this.#reasoningSpace.pass(this.reasoningText ? piece : piece.trimStart());
    if (!text) return;
    this.reasoningText += text;
    this.emit({ type: "reasoning", text });
  }

  content(piece: string, final = false): void {
    if (this.closed) return;
    const all = this.#held + piece;
    const { index, marker } = findMarker(all, this.options.stop ?? [], final);
    const text = all.slice(0, index);
    this.#held = all.slice(index);
    this.stopString = marker;
    this.closed = marker !== undefined;
    if (!text) return;
    this.contentText += text;
    this.emit({ type: "content", text });
  }

  startCall(name: string): void {
    this.content("", true);
    if (this.closed) return;
    const id = `call_${randomUUID().replaceAll("-", "")}`;
    this.openCall = { id, name, arguments: "" };
    this.emit({ type: "tool-call-start", index: this.toolCalls.length, id, name });
  }

  arguments(text: string): void {
    if (!this.openCall || !text) return;
    this.openCall.arguments += text;
    this.emit({ type: "tool-call-arguments", index: this.toolCalls.length, text });
  }

  /** Until `rest`, the arguments are not valid JSON, so no client can run a call that fails. */
  endCall(rest: string): void {
    const call = this.openCall;
    if (!call) return;
    this.arguments(rest);
    this.openCall = undefined;
    this.closed = this.options.parallelToolCalls === false;
    this.emit({ type: "tool-call-end", index: this.toolCalls.push(call) - 1, call });
  }

  /** Ends the reply. A call that is open stays open. */
  fail(problem: string): void {
    if (!this.closed) this.problem = problem;
    this.closed = true;
  }
}

/** Holds back whitespace until other text follows it. */
export class TrailingSpace {
  held = "";

  pass(piece: string): string {
    const kept = piece.trimEnd();
    const text = kept && this.held + kept;
    this.held = kept ? piece.slice(kept.length) : this.held + piece;
    return text;
  }
}
