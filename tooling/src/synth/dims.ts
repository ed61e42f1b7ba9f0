// The sizes of a synthetic model, and the rules that they must obey.

export interface Dims {
  /** Without the draft block. */
  layers: number;
  vocab: number;
  /** Ids at the end of the vocabulary that are special or unused. */
  specials: number;
  context: number;
  embd: number;
  /** Hyper-connection streams, and the rank of their gate. */
  hc: number;
  hcRank: number;
  /** In a hybrid model every `interval`-th layer is attention, and the rest DeltaNet. */
  interval: number;
  heads: number;
  kvHeads: number;
  headDim: number;
  ropeDim: number;
  indexHeads: number;
  indexDim: number;
  /** Tokens that sparse attention selects, in blocks of `indexRatio`. */
  indexBudget: number;
  indexRatio: number;
  /** DeltaNet's key heads, value heads, head width and taps. */
  gdnKHeads: number;
  gdnVHeads: number;
  gdnDim: number;
  gdnConv: number;
  experts: number;
  expertsUsed: number;
  expertFf: number;
  sharedFf: number;
  /** The feed-forward of an architecture without experts. */
  denseFf: number;
  pleLayer: number;
  pleHeadsPerNgram: number;
  pleConv: number;
  /** The fewest rows of each hash head in the n-gram table. */
  pleRows: number;
}

/** Qwen3.8-Flash-Next, except that its table has 20,000,000 rows a head. */
const FULL: Dims = {
  layers: 48,
  vocab: 248_320,
  specials: 276,
  context: 262_144,
  embd: 2560,
  hc: 4,
  hcRank: 320,
  interval: 4,
  heads: 24,
  kvHeads: 2,
  headDim: 256,
  ropeDim: 64,
  indexHeads: 4,
  indexDim: 128,
  indexBudget: 2048,
  indexRatio: 4,
  gdnKHeads: 16,
  gdnVHeads: 48,
  gdnDim: 128,
  gdnConv: 4,
  experts: 512,
  expertsUsed: 10,
  expertFf: 640,
  sharedFf: 640,
  denseFf: 7168,
  pleLayer: 1,
  pleHeadsPerNgram: 8,
  pleConv: 4,
  pleRows: 100_000,
};

const TINY: Dims = {
  ...FULL,
  layers: 4,
  vocab: 512,
  specials: 32,
  context: 4096,
  embd: 256,
  hcRank: 32,
  heads: 4,
  headDim: 64,
  ropeDim: 16,
  // With eight heads a block's score is hardly ever zero, so no result depends on a broken tie.
  indexHeads: 8,
  indexDim: 32,
  indexBudget: 16,
  gdnKHeads: 2,
  gdnVHeads: 8,
  gdnDim: 32,
  experts: 16,
  expertsUsed: 4,
  expertFf: 64,
  sharedFf: 64,
  denseFf: 256,
  pleHeadsPerNgram: 4,
  pleRows: 200,
};

export const PRESET_DIMS = { tiny: TINY, full: FULL };

export type Preset = keyof typeof PRESET_DIMS;

export const NGRAM_MULTIPLIERS = [23_703_573_157_769n, 20_109_073_645_365n, 8_052_911_324_071n];

export function hashHeads(dims: Dims): number {
  return (NGRAM_MULTIPLIERS.length - 1) * dims.pleHeadsPerNgram;
}

/** The rows of each hash head: the first primes from `pleRows` on. */
export function hashHeadRows(dims: Dims): number[] {
  const primes: number[] = [];
  for (let n = Math.max(dims.pleRows, 2); primes.length < hashHeads(dims); n++) {
    let divisor = 2;
    while (divisor * divisor <= n && n % divisor !== 0) divisor++;
    if (divisor * divisor > n) primes.push(n);
  }
  return primes;
}
