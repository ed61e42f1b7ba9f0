// The cells of the comparison with llama.cpp, and the peer's flags for each.

export interface Cell {
  label: string;
  /** The file that the cell is meant for. */
  workload: "q2_0" | "uniform" | "iq3_xxs" | "qwen3-coder" | "qwen3.6";
  trial: "decode" | "prompt" | "step" | "clients" | "start";
  /** Otherwise it is in tokens a second. */
  inSeconds?: boolean;
  promptTokens?: number;
  /** Absent: the whole card. */
  vramGib?: number;
  /** The peer's, where the usual one is too short. Moraine's is always long enough for all cells. */
  context?: number;
  threads?: number;
  peerFlags: string;
}

/** Experts in pinned RAM. What the batch leaves of the budget goes to the expert cache. */
const cached = (cacheMib: number, batch: number): string =>
  `-cmoe -lm none --moe-cache-mib ${cacheMib} -ub ${batch} -b ${batch}`;

/** Without checkpoints it reads a prompt in whole batches. */
const reading = (flags: string): string => `${flags} -np 1 -ctxcp 0`;

/**
 * Sampling on the GPU speeds decoding. It is not for prompts: it makes the server allocate its
 * compute buffers anew at each request, within the prompt's time.
 */
const decoding = (flags: string): string => `${reading(flags)} -bs`;

const DECODE = {
  workload: "q2_0",
  trial: "decode",
  vramGib: 12,
  peerFlags: decoding(cached(6300, 2048)),
} as const;

const CLIENTS = {
  ...DECODE,
  trial: "clients",
  context: 8192,
  peerFlags: `${cached(6000, 2048)} -np 8 -ctxcp 0`,
} as const;

const prompt = (promptTokens: number, peerFlags: string): Cell => ({
  ...DECODE,
  label: `Prompt of ${promptTokens.toLocaleString("en")}`,
  trial: "prompt",
  promptTokens,
  peerFlags: reading(peerFlags),
});

export const CELLS: Record<string, Cell> = {
  "decode-12": { ...DECODE, label: "Decode" },
  "decode-uniform": {
    ...DECODE,
    label: "Decode, 6 threads, uniform routing",
    workload: "uniform",
    threads: 6,
  },
  // Its dense weights are 440 MiB larger, and a prompt stages expert tensors up to 225 MiB larger.
  "decode-iq3": {
    ...DECODE,
    label: "Decode, IQ3_XXS",
    workload: "iq3_xxs",
    peerFlags: decoding(cached(5600, 2048)),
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
  "prompt-256": prompt(256, cached(3500, 4096)),
  "prompt-4096": prompt(4096, cached(3500, 4096)),
  "prompt-16384": prompt(16_384, cached(2000, 8192)),
  "prompt-coder": {
    ...prompt(32_768, cached(2500, 8192)),
    label: "Qwen3-Coder-30B's shape, prompt of 32,768",
    workload: "qwen3-coder",
    context: 33_024,
  },
  "prompt-qwen3.6": {
    ...prompt(98_304, cached(2000, 8192)),
    label: "Qwen3.6-35B's shape, prompt of 98,304",
    workload: "qwen3.6",
    context: 98_560,
  },
  clients: { ...CLIENTS, label: "8 clients, 256 tokens in and out, in all" },
  "clients-first": { ...CLIENTS, label: "Their slowest first token", inSeconds: true },
  step: {
    ...DECODE,
    label: "An agent's step",
    trial: "step",
    inSeconds: true,
    promptTokens: 120_000,
    context: 131_072,
    peerFlags: `${cached(3000, 2048)} -np 1`,
  },
  start: { ...DECODE, label: "Start to first token", trial: "start", inSeconds: true },
};
