// A key that no part reads, such as a sliding window, would silently change the results. So it is
// refused, unless it is known to make no difference.

import { inspect } from "node:util";
import type { Hyperparameters } from "./hyperparameters.ts";

/** Whatever their values. A name that ends in a dot stands for all keys under it. */
const HARMLESS = [
  // Sizes that the tensors' shapes repeat, or of parts that a model without those tensors lacks.
  "vocab_size",
  "feed_forward_length",
  "leading_dense_block_count",
  "expert_count",
  "expert_used_count",
  "expert_shared_count",
  "expert_feed_forward_length",
  "expert_shared_feed_forward_length",
  "attention.value_length",
  "attention.indexer.head_count",
  "attention.indexer.key_length",
  "attention.indexer.top_k",
  "ssm.inner_size",
  // Pictures. For text, the three rotary coordinates are equal.
  "vision.",
  "image_token_id",
  "video_token_id",
  "vision_start_token_id",
  "vision_end_token_id",
  "n_deepstack_layers",
  "ple.image_token_id",
  "rope.dimension_sections",
  "rope.mrope_section",
  "rope.mrope_interleaved",
  "mrope_sections",
  "mrope_interleaved",
  // What is no part of computing logits.
  "pooling_type",
  "tensor_data_layout",
  "nextn_shared_target_tensors",
  "attention.layer_norm_epsilon",
];

/** With these values, a key asks for what the parts do anyway. */
const NEUTRAL = new Map<string, readonly unknown[]>(
  Object.entries({
    "attention.sliding_window": [0],
    "attention.clamp_kqv": [0],
    "attention.max_alibi_bias": [0],
    attn_logit_softcapping: [0],
    final_logit_softcapping: [0],
    hidden_activation: ["silu"],
    use_parallel_residual: [false],
    expert_gating_func: [1], // softmax
    expert_group_count: [0, 1],
    expert_group_used_count: [0, 1],
    expert_weights_scale: [0, 1],
    expert_weights_norm: [true],
    norm_top_k_prob: [true],
    "rope.scaling.finetuned": [true], // in Granite, false turns RoPE off
    "rope.scaling.yarn_beta_fast": [32],
    "rope.scaling.yarn_beta_slow": [1],
    "rope.scaling.yarn_ext_factor": [1],
    "rope.scaling.yarn_truncate": [true],
  }),
);

const isHarmless = (key: string): boolean =>
  HARMLESS.some((name) => (name.endsWith(".") ? key.startsWith(name) : key === name));

export function refuseUnclaimedKeys(meta: Hyperparameters, contextLength: number): void {
  for (const key of meta.unclaimed().filter((name) => !isHarmless(name))) {
    const value = meta.get(key);
    if (NEUTRAL.get(key)?.includes(value)) continue;
    const shown = inspect(value, { maxArrayLength: 4, maxStringLength: 60, breakLength: Infinity });
    const feature = `the key ${meta.architecture}.${key} (${shown})`;
    if (key === "attention.sliding_window" && typeof value === "number") {
      meta.support(value >= contextLength, feature, `use --context ${value} or less`);
    } else {
      meta.support(false, feature);
    }
  }
}
