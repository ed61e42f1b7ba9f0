// Which tensor is stored in which type, and the mixes of the published packs.

import type { TensorType } from "@moraine/gguf";

/** One type, or a list that the layers go through in turn. */
type Cycle = TensorType | readonly TensorType[];

/** A cycle, or one for each role (such as `attn_q`) with `other` for the rest. */
export type TypeChoice = Cycle | { readonly other: Cycle; readonly [role: string]: Cycle };

export interface TypeMix {
  /** Projections, shared experts, the embedding and the head. */
  dense: TypeChoice;
  /** The routed experts' gate and up. */
  experts: TypeChoice;
  /** Their down; as `experts` if absent. */
  expertsDown?: TypeChoice;
  /** Hyper-connections, routers, the indexer, alpha and beta, the n-gram value. */
  small: TypeChoice;
  pleTable: TypeChoice;
  pleConv: TypeChoice;
  /** The draft block's dense matrices and experts; as the other layers' if absent. */
  draft?: TypeChoice;
  draftExperts?: TypeChoice;
}

export function chooseType(choice: TypeChoice, role: string, turn: number): TensorType {
  if (typeof choice === "string") return choice;
  if ("other" in choice) return chooseType(choice[role] ?? choice.other, role, turn);
  return choice[turn % choice.length];
}

/**
 * A cycle with so many layers of each type. Where it is not known which layer has which,
 * each type comes once, for the sake of shallow models, and its other turns are spread evenly.
 */
function deal(counts: Partial<Record<TensorType, number>>): TensorType[] {
  return (Object.entries(counts) as [TensorType, number][])
    .flatMap(([type, count]) => Array.from({ length: count }, (_, i) => ({ type, at: i / count })))
    .toSorted((a, b) => a.at - b.at)
    .map(({ type }) => type);
}

/** One type in the 48 layers, except in those listed. */
function except(usual: TensorType, layers: number[], other: TensorType): TensorType[] {
  return Array.from({ length: 48 }, (_, layer) => (layers.includes(layer) ? other : usual));
}

export const PLAIN_MIX: TypeMix = {
  dense: "Q8_0",
  experts: "Q2_0",
  small: "BF16",
  pleTable: "IQ4_NL",
  pleConv: "F16",
};

const GSQ = { ...PLAIN_MIX, draft: "Q8_0", shards: 2 } as const;

const UNSLOTH = {
  ...PLAIN_MIX,
  small: {
    ...Object.fromEntries(
      ["hc_attn", "hc_ffn", "output_hc", "nextn.hc_head"].flatMap((mixer) => [
        [`${mixer}_down`, "Q8_0"],
        [`${mixer}_up`, "Q8_0"],
      ]),
    ),
    ple_value: "Q8_0",
    "indexer.q_proj": "BF16",
    "indexer.k_proj": "BF16",
    other: "F32",
  },
  pleConv: "F32",
  draft: "Q8_0",
} as const satisfies TypeMix;

/** The layers whose `ffn_down_exps` Unsloth's 4-bit packs keep in Q8_0. */
const FINE_DOWNS = [2, 4, 30, 46, 47];

/**
 * The packs of Qwen3.8-Flash-Next. ud-iq1_s, ud-iq4_xs and ud-q4_k_xl have every tensor's published
 * type, and gsq-q2_0 the published number of each. In the others, that holds for the experts, and
 * the dense types are estimates that give about the right size. mxfp4_moe follows llama.cpp's rule.
 */
export const PACKS = {
  "gsq-q2_0": {
    ...GSQ,
    dense: {
      token_embd: "Q3_K",
      output: "Q5_K",
      ple_key: "Q2_0",
      attn_qkv: deal({ Q3_K: 18, IQ4_XS: 13, Q4_K: 4, Q2_0: 1 }),
      attn_gate: deal({ Q2_0: 4, Q3_K: 25, IQ4_XS: 4, Q4_K: 3 }),
      ssm_out: deal({ IQ4_XS: 17, Q4_K: 11, Q6_K: 2, Q3_K: 3, Q5_K: 3 }),
      attn_q: deal({ Q3_K: 6, IQ4_XS: 4, Q2_0: 2 }),
      attn_k: deal({ IQ4_XS: 4, Q3_K: 3, Q4_K: 2, Q5_K: 2, Q6_K: 1 }),
      attn_v: deal({ Q6_K: 3, Q5_K: 3, IQ4_XS: 3, Q4_K: 2, Q3_K: 1 }),
      attn_output: deal({ Q5_K: 4, Q4_K: 4, Q6_K: 4 }),
      ffn_gate_shexp: deal({ Q2_0: 21, Q3_K: 13, IQ4_XS: 6, Q4_K: 6, Q5_K: 1, Q6_K: 1 }),
      ffn_up_shexp: deal({ Q3_K: 21, Q2_0: 13, Q4_K: 6, IQ4_XS: 5, Q5_K: 2, Q6_K: 1 }),
      ffn_down_shexp: deal({ Q2_0: 16, Q4_0: 16, Q5_0: 7, Q8_0: 2, IQ4_NL: 7 }),
      other: "Q8_0",
    },
  },
  "gsq-iq2_xs": {
    ...GSQ,
    dense: { token_embd: "IQ3_S", output: "Q4_K", other: ["IQ4_XS", "IQ3_S", "Q4_K", "Q5_K"] },
    experts: deal({ IQ2_S: 34, IQ2_XXS: 11, IQ1_M: 3 }),
    expertsDown: "Q2_0",
  },
  "gsq-iq3_xxs": {
    ...GSQ,
    dense: { token_embd: "IQ3_S", output: "Q5_K", other: ["IQ4_XS", "Q5_K", "Q4_K", "Q6_K"] },
    experts: deal({ IQ3_XXS: 6, IQ3_S: 13, IQ2_XS: 10, IQ2_XXS: 9, IQ2_S: 10 }),
    expertsDown: deal({ Q2_0: 30, IQ4_NL: 18 }),
  },
  "gsq-iq3_s": {
    ...GSQ,
    dense: { token_embd: "IQ4_XS", output: "Q6_K", other: ["Q6_K", "Q5_K"] },
    experts: deal({ IQ2_S: 20, IQ3_XXS: 17, IQ3_S: 10, IQ4_XS: 1 }),
    expertsDown: deal({ IQ4_NL: 39, Q2_0: 9 }),
  },
  "ud-iq1_s": {
    ...UNSLOTH,
    dense: {
      token_embd: "Q4_K",
      output: "Q4_K",
      ple_key: "Q8_0",
      attn_qkv: except("Q5_K", [2], "Q6_K"),
      attn_gate: except("Q5_K", [2], "Q6_K"),
      ssm_out: "Q6_K",
      ffn_gate_shexp: except("Q5_K", [2], "Q6_K"),
      ffn_up_shexp: except("Q5_K", [2], "Q6_K"),
      ffn_down_shexp: "Q8_0",
      other: "Q5_K",
    },
    experts: except("IQ1_S", [1, 2, 4, 14, 16, 25, 30, 32, 37, 39, 42, 45, 46, 47], "IQ2_XXS"),
    expertsDown: "IQ4_NL",
    shards: 3,
  },
  "ud-q2_k_xl": {
    ...UNSLOTH,
    dense: { token_embd: "Q5_K", output: "Q6_K", other: ["Q5_K", "Q6_K", "Q4_K"] },
    experts: deal({ IQ2_XS: 47, IQ3_XXS: 1 }),
    expertsDown: "IQ4_NL",
    shards: 3,
  },
  "ud-iq4_xs": {
    ...UNSLOTH,
    dense: { output: "Q6_K", other: "Q8_0" },
    experts: except("IQ3_S", [2], "IQ4_XS"),
    expertsDown: except("IQ4_NL", FINE_DOWNS, "Q8_0"),
    shards: 3,
  },
  "ud-q4_k_xl": {
    ...UNSLOTH,
    experts: except("Q4_K", [2], "Q5_K"),
    expertsDown: except("Q5_1", FINE_DOWNS, "Q8_0"),
    shards: 4,
  },
  mxfp4_moe: { ...UNSLOTH, experts: "MXFP4", pleTable: "Q8_0", shards: 3 },
  q8_0: { ...UNSLOTH, experts: "Q8_0", pleTable: "Q8_0", shards: 6 },
} satisfies Record<string, TypeMix & { shards: number }>;

export type Pack = keyof typeof PACKS;
