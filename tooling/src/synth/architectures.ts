// What sets the architectures apart, as far as their files show it.

export interface Traits {
  /** Hyper-connections, sparse attention and the n-gram table. */
  readonly streams?: true;
  /** DeltaNet between attention layers that are gated and rotate only part of a head. */
  readonly hybrid?: true;
  /** One matrix has DeltaNet's beta and alpha, and the file knows no rotary axes for pictures. */
  readonly groupedHeads?: true;
  readonly headNorms?: true;
  readonly feedForward: "dense" | "experts" | "experts+shared";
  readonly preTokenizer: string;
  /** Constants of the forward pass, under their metadata keys. */
  readonly scales?: Readonly<Record<string, number>>;
}

const QWEN35 = { hybrid: true, headNorms: true, preTokenizer: "qwen35" } as const;
const QWEN3 = { headNorms: true, preTokenizer: "qwen2" } as const;

export const ARCHITECTURES = {
  qwen4exp: { ...QWEN35, streams: true, feedForward: "experts+shared" },
  qwen35moe: { ...QWEN35, feedForward: "experts+shared" },
  qwen35: { ...QWEN35, feedForward: "dense" },
  qwen3next: { ...QWEN3, hybrid: true, groupedHeads: true, feedForward: "experts+shared" },
  qwen3moe: { ...QWEN3, feedForward: "experts" },
  qwen3: { ...QWEN3, feedForward: "dense" },
  llama: { feedForward: "dense", preTokenizer: "smollm" },
  granitemoe: {
    feedForward: "experts",
    preTokenizer: "refact",
    scales: { embedding_scale: 12, residual_scale: 0.22, "attention.scale": 0.1, logit_scale: 6 },
  },
} satisfies Record<string, Traits>;

export type Architecture = keyof typeof ARCHITECTURES;
