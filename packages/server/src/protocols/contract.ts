// What a protocol is: a translation of requests into the engine's terms, and of replies back.
// Queueing, timing and sockets are left to ../http.

import { randomUUID } from "node:crypto";
import type { Engine, Generation, GenerationOptions, Reply, ReplyPart } from "@moraine/engine";
import type { ApiError } from "../http/api-error.ts";

/** Checks a body, and throws an `ApiError` that names the field at fault. */
export type Protocol = (body: unknown, model: string) => Exchange;

/** One checked request, and the writer of its reply. */
export interface Exchange {
  readonly stream: boolean;
  readonly writer: ReplyWriter;
  /** One generation for each choice. Only OpenAI's two older protocols have several. */
  start(engine: Engine, hooks: GenerationOptions): Promise<Generation[]>;
}

/**
 * Turns the choices into server-sent events. A reply that is not streamed passes through `part` and
 * `close` all the same, so that both forms agree.
 */
export interface ReplyWriter {
  open(generations: readonly Generation[]): string;
  part(part: ReplyPart, choice: number): string;
  heartbeat(): string;
  close(replies: readonly Reply[]): string;
  /** Ends an open stream, in place of `close`. */
  fail(error: ApiError): string;
  /** A whole stream, for a refusal that the protocol reports there and not by its status. */
  refuse?(error: ApiError): string | undefined;
  /** The reply as one JSON text, after `close`. */
  whole(replies: readonly Reply[]): string;
  errorBody(error: ApiError): object;
}

export function dataEvent(data: object): string {
  return `data: ${JSON.stringify(data)}\n\n`;
}

/** An event that carries its type both as its name and in its data. */
export function namedEvent(type: string, fields: object = {}): string {
  return `event: ${type}\n${dataEvent({ type, ...fields })}`;
}

export function newId(prefix: string): string {
  return prefix + randomUUID().replaceAll("-", "");
}

export function unixSeconds(): number {
  return Math.floor(Date.now() / 1000);
}
