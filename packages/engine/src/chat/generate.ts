// Runs one job on the model: read the prompt, then sample and parse until something ends the reply.

import { perSecond } from "../runtime/counters.ts";
import type { Session } from "../scheduler/session.ts";
import type { Job } from "./job.ts";
import type { Reply, ReplyPart } from "./reply.ts";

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

  using decoding = job.sampler;
  await decoding.start(listener, cachedTokens);
  for await (const token of maxTokens > 0 ? session.generate(prompt.at(-1)!, decoding) : []) {
    listener.onToken(token);
    await decoding.take(token);
    listener.signal.throwIfAborted();
    if (decoding.isOver) break;
  }
  const endedAt = performance.now();
  const reply = await decoding.finish();

  return {
    ...reply,
    stats: {
      promptTokensPerSecond: perSecond(prompt.length - 1 - cachedTokens, readAt - startedAt),
      decodeTokensPerSecond: perSecond(reply.tokens.length, endedAt - readAt),
      promptSeconds: (readAt - startedAt) / 1000,
      decodeSeconds: (endedAt - readAt) / 1000,
      ...session.counters(),
    },
  };
}
