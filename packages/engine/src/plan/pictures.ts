// How large a picture may be. Its encoding must find room however full the context is.

import { EngineError } from "../errors.ts";
import { LEAST_IMAGE_MAX_TOKENS, type RuntimeOptions } from "../options.ts";
import type { EncoderPasses } from "../passes/encoder-passes.ts";
import { gib } from "../sizes.ts";

/** The work grows with the square, and a CPU needs minutes for the larger. */
const DEFAULT_TOKENS = { cuda: 4096, cpu: 1024 };

export function wantedPictureTokens(options: RuntimeOptions, device: "cuda" | "cpu"): number {
  return options.imageMaxTokens ?? DEFAULT_TOKENS[device];
}

/** The default is halved until it fits in so many bytes of scratch memory. */
export function fittingPictureTokens(
  passes: EncoderPasses,
  wanted: number,
  bytes: number,
  options: RuntimeOptions,
  notes: string[],
): number {
  let tokens = wanted;
  const least = options.imageMaxTokens ?? LEAST_IMAGE_MAX_TOKENS;
  while (tokens > least && passes.scratchBytes(tokens) > bytes) tokens /= 2;
  if (passes.scratchBytes(tokens) > bytes) {
    const remedy = options.imageMaxTokens ? "lower --image-max-tokens" : "use --mmproj off";
    throw new EngineError(
      "no-memory",
      `a picture of ${tokens} tokens needs ${gib(passes.scratchBytes(tokens))}, and a full ` +
        `context leaves ${gib(bytes)}; ${remedy}, or lower --context`,
    );
  }
  if (tokens < wanted) notes.push(`Pictures shrink to ${tokens} tokens, since VRAM is short.`);
  return tokens;
}
