// The cells of the comparison with llama.cpp, and the peer's best flags for each.

export interface Cell {
  label: string;
  /** The file that the cell is meant for. */
  workload: "q2_0" | "uniform" | "iq3_xxs";
  /** "start" is in seconds, the others in tokens a second. */
  metric: "decode" | "prompt" | "start";
  promptTokens?: number;
  /** Absent: the whole card. */
  vramGib?: number;
  threads?: number;
  peerFlags: string;
  /** How many times better than the peer Moraine must be. */
  target: number;
}

/** Experts in pinned RAM. What the batch leaves of the budget goes to the expert cache. */
const cached = (cacheMib: number, batch: number): string =>
  `-cmoe -lm none --moe-cache-mib ${cacheMib} -ub ${batch} -b ${batch}`;

/**
 * Sampling on the GPU speeds decoding. It is not for prompts: it makes the server allocate its
 * compute buffers anew at each request, within the prompt's time.
 */
const decoding = (flags: string): string => `${flags} -bs`;

const DECODE = {
  workload: "q2_0",
  metric: "decode",
  vramGib: 12,
  peerFlags: decoding(cached(6300, 2048)),
  target: 2.5,
} as const;

const prompt = (promptTokens: number, peerFlags: string, target: number): Cell => ({
  ...DECODE,
  label: `Prompt of ${promptTokens.toLocaleString("en")}, 12 GiB`,
  metric: "prompt",
  promptTokens,
  peerFlags,
  target,
});

export const CELLS: Record<string, Cell> = {
  "decode-12": { ...DECODE, label: "Decode, 12 GiB", target: 3 },
  "decode-uniform": {
    ...DECODE,
    label: "Decode, 12 GiB, 6 threads, uniform routing",
    workload: "uniform",
    threads: 6,
  },
  // Its dense weights are 440 MiB larger, and a prompt stages expert tensors up to 225 MiB larger.
  "decode-iq3": {
    ...DECODE,
    label: "Decode, 12 GiB, IQ3_XXS mix",
    workload: "iq3_xxs",
    peerFlags: decoding(cached(5600, 2048)),
    target: 1.5,
  },
  "decode-24": {
    ...DECODE,
    label: "Decode, 24 GiB",
    vramGib: 24,
    peerFlags: decoding(cached(17200, 4096)),
  },
  "decode-all": {
    ...DECODE,
    label: "Decode, all in VRAM",
    vramGib: undefined,
    peerFlags: decoding("-ub 4096 -b 4096"),
  },
  "prompt-256": prompt(256, cached(3500, 4096), 2),
  "prompt-4096": prompt(4096, cached(3500, 4096), 2),
  "prompt-16384": prompt(16_384, cached(2000, 8192), 2.5),
  start: { ...DECODE, label: "Start to first token, 12 GiB", metric: "start", target: 3 },
};
