// The bytes of all tokens in one block of shared memory, which other threads read without a copy.

import { paced } from "../pace.ts";

export interface TokenTable {
  readonly bytes: Uint8Array;
  /** Where each token starts, and where the last one ends. */
  readonly starts: Uint32Array;
}

/** Tokens between two looks at the clock. */
const STRIDE = 512;

export async function tabulate(
  count: number,
  spell: (token: number) => Uint8Array,
): Promise<TokenTable> {
  const starts = new Uint32Array(new SharedArrayBuffer(4 * (count + 1)));
  const blocks: Buffer[] = [];
  function* work(): Generator<void, void> {
    for (let first = 0; first < count; first += STRIDE) {
      const block = Array.from({ length: Math.min(STRIDE, count - first) }, (_, i) =>
        spell(first + i),
      );
      block.forEach(({ length }, i) => (starts[first + i + 1] = starts[first + i] + length));
      yield void blocks.push(Buffer.concat(block));
    }
  }
  await paced(work());
  const bytes = new Uint8Array(new SharedArrayBuffer(starts[count]));
  bytes.set(Buffer.concat(blocks));
  return { bytes, starts };
}

/** Padding, past the last token, has none. */
export function bytesOf({ bytes, starts }: TokenTable, token: number): Uint8Array {
  return bytes.subarray(starts[token] ?? 0, starts[token + 1] ?? 0);
}
