// The tensors of a synthetic model: names, shapes, types and the statistics of their weights.
// A matrix of gain g turns an input of unit variance into an output of variance g².

import { blockFormat, type TensorType } from "@moraine/gguf";
import { hashHeadRows, hashHeads } from "./dims.ts";
import { isAttention, type Spec } from "./spec.ts";
import { chooseType, type TypeChoice } from "./type-mix.ts";

/** Rows that are drawn alike. */
export interface Part {
  /** What seeds them, whichever tensor they end up in. */
  readonly name: string;
  readonly rows: number;
  readonly std: number;
  readonly mean?: number;
  /** Whether groups of weights must not share an offset, as they do under random minima. */
  readonly centred?: true;
  /** The spread of log-normal row scales, in float types. */
  readonly rowSpread?: number;
  /** Not normal: negative, with a magnitude that is log-uniform in this range. */
  readonly decay?: readonly [least: number, most: number];
}

/** Its parts follow each other within every expert. */
export interface SyntheticTensor {
  readonly name: string;
  readonly shape: readonly number[];
  readonly type: TensorType;
  readonly parts: readonly Part[];
}

// What one unit of skew adds. Uneven router rows make some experts popular for good. Strong query
// and key convolutions leave SiLU's output mostly positive, so that DeltaNet returns an average of
// recent values; a strong output then feeds that slow drift to the routers, and choices repeat.
const SKEW = { routerSpread: 0.15, queryKeyGain: 8, deltaNetGain: 1.2 };

const LOGIT_STD = 2.5;

/** DeltaNet heads remember between 2 and 500 tokens. */
const DECAY_RATES = [0.002, 0.5] as const;

function restyle(tensor: SyntheticTensor, changes: Partial<Part>): SyntheticTensor {
  return { ...tensor, parts: tensor.parts.map((part) => ({ ...part, ...changes })) };
}

function stack(name: string, ...tensors: SyntheticTensor[]): SyntheticTensor {
  const [{ shape, type }] = tensors;
  const rows = tensors.reduce((sum, tensor) => sum + tensor.shape[1], 0);
  return { name, shape: shape.with(1, rows), type, parts: tensors.flatMap(({ parts }) => parts) };
}

/** Makes the tensors of one layer, or the global ones. */
class Scope {
  constructor(
    readonly spec: Spec,
    readonly layer?: number,
  ) {}

  tensor(suffix: string, shape: number[], type: TensorType, std: number): SyntheticTensor {
    const name = this.layer === undefined ? suffix : `blk.${this.layer}.${suffix}`;
    return { name, shape, type, parts: [{ name, rows: shape[1] ?? 1, std }] };
  }

  matrix(role: string, shape: number[], choice: TypeChoice, gain = 1): SyntheticTensor {
    const wanted = chooseType(choice, role, this.#turn(role));
    const type = [wanted, "IQ4_NL" as const].find((t) => shape[0] % blockFormat(t).weights === 0);
    return this.tensor(`${role}.weight`, shape, type ?? "F16", gain / Math.sqrt(shape[0]));
  }

  dense(role: string, shape: number[], gain?: number): SyntheticTensor {
    const { dense, draft = dense } = this.spec.types;
    return this.matrix(role, shape, this.#isDraft ? draft : dense, gain);
  }

  small(role: string, shape: number[], gain?: number): SyntheticTensor {
    return this.matrix(role, shape, this.spec.types.small, gain);
  }

  experts(role: string, shape: number[], choice: TypeChoice): SyntheticTensor {
    const { types, dims } = this.spec;
    const chosen = (this.#isDraft && types.draftExperts) || choice;
    return this.matrix(role, [...shape, dims.experts], chosen);
  }

  norm(role: string, width: number, mean = 1): SyntheticTensor {
    return restyle(this.tensor(`${role}.weight`, [width], "F32", 0.1 * mean), { mean });
  }

  mergedIf(merge: boolean, role: string, ...tensors: SyntheticTensor[]): SyntheticTensor[] {
    return merge ? [stack(`blk.${this.layer}.${role}.weight`, ...tensors)] : tensors;
  }

  get #isDraft(): boolean {
    return this.layer === this.spec.dims.layers;
  }

  /** How many earlier layers have this role. */
  #turn(role: string): number {
    const { layer = 0, spec } = this;
    if (!/^(attn|ssm|indexer)/.test(role)) return layer;
    const attentionLayers = Math.floor(layer / spec.dims.interval);
    return isAttention(spec.dims, layer) ? attentionLayers : layer - attentionLayers;
  }
}

function hyperConnection(s: Scope, prefix: string, injects: boolean): SyntheticTensor[] {
  const { hc, embd, hcRank } = s.spec.dims;
  const down = s.small(`${prefix}_down`, [hc * embd, hcRank], hc / 2);
  const inject = s.small(`${prefix}_inject`, [hc * embd, hc], hc / 4);
  return [
    s.norm(`${prefix}_norm`, hc * embd, 2), // the gate is about one half
    s.small(`${prefix}_up`, [hcRank, hc * embd]),
    ...(injects ? s.mergedIf(s.spec.merged, `${prefix}_down_inject`, down, inject) : [down]),
  ];
}

function deltaNet(s: Scope): SyntheticTensor[] {
  const { dims: d, traits, merged, ssmIn, ollama, skew } = s.spec;
  const queriesAndKeys = 2 * d.gdnKHeads * d.gdnDim;
  const values = d.gdnVHeads * d.gdnDim;
  const qkv = s.dense("attn_qkv", [d.embd, queriesAndKeys + values]);
  const beta = s.small("ssm_beta", [d.embd, d.gdnVHeads]);
  const [gate, alpha] = [
    s.dense("attn_gate", [d.embd, values]),
    s.small("ssm_alpha", [d.embd, d.gdnVHeads]),
  ];
  const dtBias = s.tensor("ssm_dt.bias", [d.gdnVHeads], "F32", 0.5);
  const strength = 1 + SKEW.queryKeyGain * skew;
  const keyTaps = s.matrix("ssm_conv1d_qk", [d.gdnConv, queriesAndKeys], "F32", 0.4 * strength);
  const valueTaps = s.matrix("ssm_conv1d", [d.gdnConv, values], "F32", 0.4);
  return [
    // Random rows are the same in any order, so those of `ssm_in` and `ssm_ba` are not interleaved.
    ...s.mergedIf(merged || ssmIn, ssmIn ? "ssm_in" : "attn_qkv_gate", qkv, gate),
    ...(traits.groupedHeads
      ? s.mergedIf(true, "ssm_ba", beta, alpha)
      : s.mergedIf(merged, "ssm_beta_alpha", beta, alpha)),
    stack(valueTaps.name, keyTaps, valueTaps),
    ollama ? { ...dtBias, name: dtBias.name.replace(".bias", "") } : dtBias,
    restyle(s.tensor("ssm_a", [d.gdnVHeads], "F32", 0), { decay: DECAY_RATES }),
    s.norm("ssm_norm", d.gdnDim),
    s.dense("ssm_out", [values, d.embd], 0.5 + SKEW.deltaNetGain * skew),
  ];
}

function attention(s: Scope): SyntheticTensor[] {
  const { dims: d, traits } = s.spec;
  const width = d.heads * d.headDim;
  const qkv = [
    s.dense("attn_q", [d.embd, traits.hybrid ? 2 * width : width]),
    s.dense("attn_k", [d.embd, d.kvHeads * d.headDim]),
    s.dense("attn_v", [d.embd, d.kvHeads * d.headDim]),
  ];
  const tensors = [
    ...s.mergedIf(s.spec.fusedQkv, "attn_qkv", ...qkv),
    s.dense("attn_output", [width, d.embd], 0.5),
  ];
  if (traits.headNorms) {
    tensors.push(s.norm("attn_q_norm", d.headDim, 1.5), s.norm("attn_k_norm", d.headDim, 1.5));
  }
  if (traits.streams) {
    tensors.push(
      s.small("indexer.q_proj", [d.embd, d.indexHeads * d.indexDim]),
      s.small("indexer.k_proj", [d.embd, d.indexDim]),
      s.norm("indexer.q_norm", d.indexDim),
      s.norm("indexer.k_norm", d.indexDim),
    );
  }
  return tensors;
}

function gatedUnit(s: Scope, suffix: string, width: number): SyntheticTensor[] {
  const { embd } = s.spec.dims;
  return [
    s.dense(`ffn_gate${suffix}`, [embd, width]),
    s.dense(`ffn_up${suffix}`, [embd, width]),
    s.dense(`ffn_down${suffix}`, [width, embd], 0.5),
  ];
}

function feedForward(s: Scope): SyntheticTensor[] {
  const { dims: d, traits, types, mergedExperts, skew } = s.spec;
  if (traits.feedForward === "dense") return gatedUnit(s, "", d.denseFf);

  const gate = s.experts("ffn_gate_exps", [d.embd, d.expertFf], types.experts);
  const up = s.experts("ffn_up_exps", [d.embd, d.expertFf], types.experts);
  const routed = [
    restyle(s.small("ffn_gate_inp", [d.embd, d.experts]), { rowSpread: SKEW.routerSpread * skew }),
    ...s.mergedIf(mergedExperts, "ffn_gate_up_exps", gate, up),
    s.experts("ffn_down_exps", [d.expertFf, d.embd], types.expertsDown ?? types.experts),
  ];
  if (traits.feedForward === "experts") return routed;
  return [
    ...routed,
    s.small("ffn_gate_inp_shexp", [d.embd]),
    ...gatedUnit(s, "_shexp", d.sharedFf),
  ];
}

function ngramLayer(s: Scope): SyntheticTensor[] {
  const { dims: d, types } = s.spec;
  return [
    s.dense("ple_key", [d.embd, d.hc * d.embd]),
    s.small("ple_value", [d.embd, d.embd]),
    ...["key", "query", "conv"].map((what) => s.norm(`ple_norm_${what}`, d.hc * d.embd)),
    s.matrix("ple_conv1d", [d.pleConv, d.hc * d.embd], types.pleConv, 0.5),
  ];
}

function block(spec: Spec, layer: number): SyntheticTensor[] {
  const { dims: d, traits } = spec;
  const s = new Scope(spec, layer);
  const mixer = isAttention(d, layer) ? attention(s) : deltaNet(s);
  if (!traits.streams) {
    const secondNorm = s.norm(traits.hybrid ? "post_attention_norm" : "ffn_norm", d.embd);
    return [s.norm("attn_norm", d.embd), ...mixer, secondNorm, ...feedForward(s)];
  }
  return [
    ...(layer === d.pleLayer ? ngramLayer(s) : []),
    ...hyperConnection(s, "hc_attn", true),
    ...mixer,
    ...hyperConnection(s, "hc_ffn", true),
    ...feedForward(s),
  ];
}

/** The embedding and the head. */
export function vocabularyTensors(spec: Spec): SyntheticTensor[] {
  const { embd, vocab } = spec.dims;
  const { embedding_scale = 1, logit_scale = 1 } = spec.traits.scales ?? {};
  const s = new Scope(spec);
  const headGain = LOGIT_STD * logit_scale;
  // Offsets in the embedding would meet those in the head, and inflate the logits.
  const embedding = restyle(s.dense("token_embd", [embd, vocab], headGain), { centred: true });
  if (spec.tiedOutput) return [embedding];
  const head = s.dense("output", [embd, vocab], headGain);
  return [restyle(embedding, { std: 1 / embedding_scale }), head];
}

/** The final norm and the layers. */
export function trunkTensors(spec: Spec): SyntheticTensor[] {
  const s = new Scope(spec);
  const last = spec.traits.streams
    ? hyperConnection(s, "output_hc", false)
    : [s.norm("output_norm", spec.dims.embd)];
  return [...last, ...Array.from({ length: spec.dims.layers }, (_, l) => block(spec, l)).flat()];
}

export function ngramTable(spec: Spec): SyntheticTensor {
  const { dims: d, types } = spec;
  const rows = 128 * Math.ceil(hashHeadRows(d).reduce((a, b) => a + b) / 128);
  const shape = [d.embd / hashHeads(d), rows];
  return restyle(new Scope(spec).matrix("per_layer_token_embd", shape, types.pleTable), { std: 1 });
}

export function draftTensors(spec: Spec): SyntheticTensor[] {
  const { layers, embd, hc } = spec.dims;
  const s = new Scope(spec, layers);
  return [
    ...block(spec, layers),
    s.dense("nextn.eh_proj", [2 * embd, embd]),
    s.norm("nextn.enorm", embd),
    ...(spec.traits.streams
      ? [s.norm("nextn.hnorm", hc * embd), ...hyperConnection(s, "nextn.hc_head", false)]
      : [s.norm("nextn.hnorm", embd), s.norm("nextn.shared_head_norm", embd)]),
  ];
}

/** A few of the tensors that Ollama puts beside the language model's. */
export function bundledTensors(spec: Spec): SyntheticTensor[] {
  const s = new Scope(spec);
  const { embd } = spec.dims;
  return [
    s.matrix("v.blk.0.attn_q", [32, 32], "F16"),
    s.matrix("v.merger.linear_fc2", [128, embd], "F16"),
    s.dense("mtp.fc", [2 * embd, embd]),
    s.norm("mtp.layers.0.attn_norm", embd),
  ];
}
