// The `timings` of llama.cpp's replies, which chat pages and editors show.

import type { Reply } from "@moraine/engine";

export function timingsOf(replies: readonly Reply[]): object {
  const total = (of: (reply: Reply) => number) => replies.reduce((sum, one) => sum + of(one), 0);
  const phase = (name: string, tokens: number, seconds: number) => ({
    [`${name}_n`]: tokens,
    [`${name}_ms`]: 1000 * seconds,
    [`${name}_per_token_ms`]: tokens > 0 ? (1000 * seconds) / tokens : 0,
    [`${name}_per_second`]: seconds > 0 ? tokens / seconds : 0,
  });
  const cached = total(({ usage }) => usage.cachedTokens);
  const read = total(({ usage }) => usage.promptTokens) - cached;
  const written = total(({ usage }) => usage.outputTokens);
  const reading = total(({ stats }) => stats.promptSeconds);
  const writing = total(({ stats }) => stats.decodeSeconds);
  return {
    cache_n: cached,
    ...phase("prompt", read, reading),
    ...phase("predicted", written, writing),
    draft_n: total(({ stats }) => stats.draft.offered),
    draft_n_accepted: total(({ stats }) => stats.draft.accepted),
  };
}
