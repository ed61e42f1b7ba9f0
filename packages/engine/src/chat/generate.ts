// Runs one job on the model: read the prompt, then sample and parse until something ends the reply.

import { perSecond } from "../counters.ts";
import type { Session } from "../scheduler/session.ts";
import { ReplyParser } from "./parser/reply-parser.ts";
import { ReplyWriter } from "./parser/reply-writer.ts";
import type { Job } from "./prompter.ts";
import type { FinishReason, Reply, ReplyPart } from "./reply.ts";

interface Listener {
  signal: AbortSignal;
  onProgress: (done: number, total: number) => void;
  onToken: (token: number) => void;
  onPart: (part: ReplyPart) => void;
}

export async function generate(session: Session, job: Job, listener: Listener): Promise<Reply> {
  const { prompt, maxTokens } = job;
  // The prompt's last token is read by the first step of decoding.
  const { cachedTokens, startedAt } = await session.read(prompt.slice(0, -1), job, listener);
  const readAt = performance.now();
  listener.signal.throwIfAborted();

  const writer = new ReplyWriter(listener.onPart, job);
  const parser = new ReplyParser(job, writer);
  const tokens: number[] = [];
  let reasoningTokens = 0;
  let endedTurn = false;
  const output = maxTokens > 0 ? session.generate(prompt.at(-1)!, job.sampler) : [];
  for await (const token of output) {
    tokens.push(token);
    listener.onToken(token);
    listener.signal.throwIfAborted();
    if ((endedTurn = job.endTokens.has(token))) break;
    if (parser.isReasoning) reasoningTokens++;
    parser.push(job.spelling.bytes(token));
    if (writer.closed || tokens.length >= maxTokens) break;
  }
  parser.finish(endedTurn ? "turn" : "cut");
  const endedAt = performance.now();

  return {
    role: "assistant",
    content: writer.contentText,
    reasoning: writer.reasoningText,
    toolCalls: writer.toolCalls,
    ...(writer.openCall && { partialToolCall: writer.openCall }),
    finishReason: finishReason(writer, endedTurn),
    ...(writer.stopString !== undefined && { stopString: writer.stopString }),
    tokens,
    usage: {
      promptTokens: prompt.length,
      cachedTokens,
      outputTokens: tokens.length,
      reasoningTokens,
    },
    stats: {
      promptTokensPerSecond: perSecond(prompt.length - 1 - cachedTokens, readAt - startedAt),
      decodeTokensPerSecond: perSecond(tokens.length, endedAt - readAt),
      promptSeconds: (readAt - startedAt) / 1000,
      decodeSeconds: (endedAt - readAt) / 1000,
      ...session.counters(),
    },
  };
}

function finishReason(writer: ReplyWriter, endedTurn: boolean): FinishReason {
  if (writer.stopString !== undefined) return "stop-string";
  if (writer.openCall || !(endedTurn || writer.closed)) return "length";
  return writer.toolCalls.length > 0 ? "tool-calls" : "end";
}
