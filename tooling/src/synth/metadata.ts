// The metadata of a synthetic model, with the keys and kinds that llama.cpp's converter writes.

import type { MetadataEntry, MetadataKind, MetadataValue } from "@moraine/gguf";
import { hashHeadRows, hashHeads, NGRAM_MULTIPLIERS, type Dims } from "./dims.ts";
import { isAttention, type Spec } from "./spec.ts";
import { specialIds, tokenizerMetadata } from "./tokenizer.ts";

export type Metadata = Record<string, MetadataEntry>;

/** Which parts of the model a file describes. */
export type Contents = "trunk" | "trunk+draft" | "draft" | "shared-draft";

export function all(kind: MetadataKind, values: Record<string, MetadataValue>): Metadata {
  return Object.fromEntries(Object.entries(values).map(([key, value]) => [key, { kind, value }]));
}

export function modelMetadata(spec: Spec, contents: Contents): Metadata {
  const { dims: d, traits } = spec;
  const blocks = d.layers + (contents === "trunk" ? 0 : 1);
  const keys: Metadata = {
    ...all("u32", {
      block_count: blocks,
      context_length: d.context * spec.yarn,
      embedding_length: d.embd,
      "attention.head_count": d.heads,
      "attention.head_count_kv": d.kvHeads,
      "attention.key_length": d.headDim,
      "attention.value_length": d.headDim,
      "rope.dimension_count": d.ropeDim,
    }),
    ...all("f32", {
      "attention.layer_norm_rms_epsilon": 1e-6,
      "rope.freq_base": traits.hybrid ? 1e7 : 1e6,
      ...traits.scales,
    }),
    ...feedForwardKeys(spec),
    ...(traits.hybrid && hybridKeys(spec)),
    ...(spec.yarn > 1 && yarnKeys(spec)),
    ...(spec.ollama && ollamaKeys(spec, blocks)),
    ...(traits.streams && streamKeys(d, blocks)),
    ...(traits.streams && contents.startsWith("trunk") && ngramKeys(d)),
    ...(contents !== "trunk" && all("u32", { nextn_predict_layers: 1 })),
    ...(contents === "shared-draft" && all("bool", { nextn_shared_target_tensors: true })),
  };
  return {
    ...all("string", {
      "general.architecture": spec.architecture,
      "general.type": "model",
      "general.name": `synthetic-${spec.preset}`,
    }),
    ...all("u32", { "general.quantization_version": 2 }),
    ...Object.fromEntries(
      Object.entries(keys).map(([key, entry]) => [`${spec.architecture}.${key}`, entry]),
    ),
    ...tokenizerMetadata(d, traits.preTokenizer),
  };
}

function feedForwardKeys({ dims: d, traits, architecture }: Spec): Metadata {
  if (traits.feedForward === "dense") return all("u32", { feed_forward_length: d.denseFf });
  const width =
    architecture === "granitemoe" ? "feed_forward_length" : "expert_feed_forward_length";
  return all("u32", {
    expert_count: d.experts,
    expert_used_count: d.expertsUsed,
    [width]: d.expertFf,
    // Published files of these also state the width of a dense layer that they do not have.
    ...(["qwen3moe", "qwen3next"].includes(architecture) && { feed_forward_length: d.denseFf }),
    ...(traits.feedForward === "experts+shared" && {
      expert_shared_feed_forward_length: d.sharedFf,
    }),
  });
}

/** The rotated pairs go in turn to the time, row and column axes. */
const ropeSections = (d: Dims) => [0, 1, 2].map((axis) => Math.ceil((d.ropeDim / 2 - axis) / 3));

function hybridKeys({ dims: d, traits }: Spec): Metadata {
  return {
    ...all("u32", {
      full_attention_interval: d.interval,
      "ssm.conv_kernel": d.gdnConv,
      "ssm.state_size": d.gdnDim,
      "ssm.group_count": d.gdnKHeads,
      "ssm.time_step_rank": d.gdnVHeads,
      "ssm.inner_size": d.gdnVHeads * d.gdnDim,
    }),
    ...(!traits.groupedHeads && all("i32", { "rope.dimension_sections": [...ropeSections(d), 0] })),
  };
}

function yarnKeys({ dims, yarn }: Spec): Metadata {
  return {
    ...all("string", { "rope.scaling.type": "yarn" }),
    ...all("f32", { "rope.scaling.factor": yarn }),
    ...all("u32", { "rope.scaling.original_context_length": dims.context }),
  };
}

/** What Ollama's converter adds, or writes in another form. */
function ollamaKeys({ dims: d, traits }: Spec, blocks: number): Metadata {
  const kvHeads = Array.from({ length: blocks }, (_, l) => (isAttention(d, l) ? d.kvHeads : 0));
  const common = all("u32", { "attention.head_count_kv": kvHeads });
  if (traits.groupedHeads) return common;
  const [sections, { image }] = [ropeSections(d), specialIds(d)];
  return {
    ...common,
    ...all("i32", {
      mrope_sections: sections,
      "rope.mrope_section": sections,
      "rope.dimension_sections": sections,
    }),
    ...all("bool", { "rope.mrope_interleaved": true, "ssm.v_head_reordered": true }),
    ...all("u32", {
      feed_forward_length: traits.feedForward === "dense" ? d.denseFf : 0,
      "vision.block_count": 1,
      "vision.embedding_length": 32,
      image_token_id: image,
      vision_start_token_id: image - 3,
      vision_end_token_id: image - 2,
    }),
  };
}

function streamKeys(d: Dims, blocks: number): Metadata {
  const ratios = Array.from({ length: blocks }, (_, l) => (isAttention(d, l) ? d.indexRatio : 0));
  return {
    ...all("u32", {
      "hyper_connection.count": d.hc,
      "hyper_connection.low_rank": d.hcRank,
      "attention.indexer.head_count": d.indexHeads,
      "attention.indexer.key_length": d.indexDim,
      "attention.indexer.top_k": d.indexBudget,
    }),
    ...all("i32", { "attention.compress_ratios": ratios }),
  };
}

function ngramKeys(d: Dims): Metadata {
  const rows = hashHeadRows(d);
  const { endOfText, image } = specialIds(d);
  return {
    ...all("u32", {
      embedding_length_per_layer_input: d.embd / hashHeads(d),
      "ple.ngram_size": NGRAM_MULTIPLIERS.length,
      "ple.heads_per_ngram": d.pleHeadsPerNgram,
      "ple.conv_kernel": d.pleConv,
      "ple.eos_token_id": endOfText,
      "ple.image_token_id": image,
    }),
    ...all("i32", { "ple.layers": [d.pleLayer] }),
    ...all("u64", {
      "ple.layer_multipliers": NGRAM_MULTIPLIERS,
      "ple.head_offsets": rows.map((_, head) => rows.slice(0, head).reduce((a, b) => a + b, 0)),
      "ple.head_vocab_sizes": rows,
    }),
  };
}
