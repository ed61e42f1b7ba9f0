// How to cut a prompt into passes that fit the scratch memory there is. No result depends on it.

import { LONGEST_CHUNK } from "../backend/cuda/backend.ts";
import { MAX_WINDOW } from "../ops/native.gen.ts";
import type { Passes } from "./passes.ts";

const CHUNKS = [LONGEST_CHUNK, 6144, 4096, 3072, 2048, 1024, 512, 256, 128, 64];
/**
 * A span is several chunks that go through the model together, layer by layer. These are its
 * chunks' lengths; longer ones would be no faster.
 */
const SPAN_CHUNKS = [4096, 2048, 1024, 512, 256];

/** So many chunks of up to so many tokens. */
export interface Capacity {
  readonly chunk: number;
  readonly count: number;
}

export class PrefillShapes {
  /** The lengths to choose from, longest first. */
  readonly chunks: readonly number[];
  private readonly known = new Map<string, number>();

  constructor(private readonly passes: Passes) {
    this.chunks = [...new Set(CHUNKS.map((chunk) => Math.min(chunk, passes.longestPass)))];
  }

  /** Enough for any chunk of up to `chunk` tokens, and for a few tokens with their logits. */
  chunkBytes(chunk: number): number {
    return Math.max(this.bytesOf(chunk, 1), this.bytesOf(MAX_WINDOW, 1, true));
  }

  /** Each chunk of a span adds its residual and its inputs. */
  spanBytes({ chunk, count }: Capacity): number {
    const [two, three] = [2, 3].map((chunks) => this.bytesOf(chunk, chunks));
    // A transfer's start and end are each rounded, which differs from chunk to chunk.
    return two + (count - 2) * (three - two) + 1024 * count;
  }

  /** The longest chunk that fits in so many bytes, or else the shortest. */
  chunkIn(bytes: number): number {
    return (
      this.chunks.find((chunk) => this.chunkBytes(chunk) <= bytes) ??
      this.chunks[this.chunks.length - 1]
    );
  }

  /** The span that takes the most of `tokens` in so many bytes, if it takes more than a chunk. */
  spanIn(bytes: number, tokens: number): Capacity | undefined {
    const wanted = Math.min(tokens, this.passes.longestPass);
    let [best, most]: [Capacity | undefined, number] = [undefined, this.chunkIn(bytes)];
    for (const chunk of SPAN_CHUNKS) {
      if (most >= wanted || 2 * chunk > this.passes.longestPass) continue;
      let count = Math.ceil(wanted / chunk);
      while (count > 1 && this.spanBytes({ chunk, count }) > bytes) count--;
      // Short chunks are slow, so they have to take far more.
      if (count < 2 || (count * chunk < wanted && count * chunk < 1.25 * most)) continue;
      [best, most] = [{ chunk, count }, count * chunk];
    }
    return best;
  }

  /** The most tokens, up to `wanted`, whose logits fit beside the rest. */
  chunkWithLogits(bytes: number, wanted: number): number {
    let tokens = Math.min(wanted, this.chunkIn(bytes));
    while (tokens > 1 && this.bytesOf(tokens, 1, true) > bytes) tokens >>= 1;
    return tokens;
  }

  /** The chunks of the first of the equal passes that cover `tokens`. */
  firstPass({ chunk, count }: Capacity, tokens: number): number[] {
    const length = evenPart(tokens, Math.min(chunk * count, this.passes.longestPass));
    const each = evenPart(length, chunk);
    return Array.from({ length: Math.ceil(length / each) }, (_, i) =>
      Math.min(each, length - i * each),
    );
  }

  private bytesOf(chunk: number, count: number, withLogits = false): number {
    const key = [chunk, count, withLogits].join();
    const chunks = Array<number>(count).fill(chunk);
    const bytes = this.known.get(key) ?? this.passes.prefillBytes(chunks, withLogits);
    this.known.set(key, bytes);
    return bytes;
  }
}

/** The length of the fewest equal parts of `total` that are at most `most` long. */
const evenPart = (total: number, most: number): number =>
  Math.ceil(total / Math.ceil(total / most));
