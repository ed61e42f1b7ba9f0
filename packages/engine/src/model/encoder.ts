// The picture encoder of an mmproj file: Qwen3-VL's vision transformer. It is a list of stages, so
// that a GPU needs the weights of only one at a time.

import type { GgufModel } from "@moraine/gguf";
import { type Pointer, type Region, type Tensor, tensorAt } from "../ops/memory.ts";
import { EXACT_GELU, TANH_GELU } from "../ops/native.gen.ts";
import type { LayerNorm, Linear, PatchOps } from "../ops/patch-ops.ts";
import { Blueprint, type Stored, type StoredMatrix } from "./blueprint.ts";
import { Hyperparameters } from "./hyperparameters.ts";
import { Weights } from "./weights.ts";

/** Along each side of a token. */
export const PATCHES_ACROSS = 2;

const REMEDY = "give --mmproj the file that was published with this model, or off";

export interface Stage {
  readonly weights: readonly Stored[];
  /** Changes the patches' rows. The first stage reads the pixels, and the last gives the tokens' rows. */
  run(ops: PatchOps, x: Tensor, pixels: () => Pointer): Region | void;
}

export interface Encoder {
  readonly files: readonly string[];
  /** Of a patch's row, and of a token's. */
  readonly width: number;
  readonly tokenWidth: number;
  /** In pixels. */
  readonly tokenSide: number;
  readonly stages: readonly Stage[];
}

/** Claims the tensors of one stage. */
class Parts {
  readonly weights: Stored[] = [];

  constructor(
    private readonly file: Weights,
    private readonly prefix: string,
  ) {}

  matrix(role: string, ...shape: number[]): StoredMatrix {
    const matrix = this.file.flattened(this.prefix + role, shape);
    this.weights.push(matrix.data);
    return matrix;
  }

  vector(role: string, length: number): Pointer {
    const { data, type } = this.matrix(role, length, 1);
    this.file.meta.support(type === "F32", `a ${this.prefix}${role} in ${type}`, REMEDY);
    return data;
  }

  linear(role: string, columns: number, rows: number): Linear {
    return { matrix: this.matrix(role, columns, rows), bias: this.vector(`${role}.bias`, rows) };
  }

  norm(role: string, width: number): LayerNorm {
    const epsilon = this.file.meta.positive("vision.attention.layer_norm_epsilon");
    return { gain: this.vector(role, width), bias: this.vector(`${role}.bias`, width), epsilon };
  }
}

function embedding(file: Weights, width: number): Stage {
  const [{ meta }, parts] = [file, new Parts(file, "v.")];
  const [side, tableSide] = [
    meta.size("vision.patch_size"),
    Math.sqrt(file.rowsOf("v.position_embd")),
  ];
  meta.check(Number.isInteger(tableSide) && tableSide > 1, "its positions are no square", REMEDY);
  meta.support(side <= 32, "a patch of more than 32 pixels", REMEDY);
  const [means, deviations] = ["mean", "std"].map((key) => meta.numbers(`vision.image_${key}`, 3));
  const table = parts.matrix("position_embd", width, tableSide ** 2);
  // They are for two frames of a video. A still picture is in both.
  const frames = ["patch_embd", "patch_embd.weight.1"].map((role) =>
    parts.matrix(role, side, side, 3, width),
  );
  const bias = parts.vector("patch_embd.bias", width);
  return {
    weights: parts.weights,
    run(ops, x, pixels) {
      const values = ops.cut(pixels(), { side, tableSide, means, deviations }, table, x);
      ops.addLinear(x, values, { matrix: frames[0] });
      ops.addLinear(x, values, { matrix: frames[1], bias });
    },
  };
}

function block(file: Weights, width: number, index: number): Stage {
  const [{ meta }, parts] = [file, new Parts(file, `v.blk.${index}.`)];
  const [heads, hidden] = [
    meta.size("vision.attention.head_count"),
    meta.size("vision.feed_forward_length"),
  ];
  meta.check(width % (4 * heads) === 0, "its heads cannot be turned", REMEDY);
  const norms = [parts.norm("ln1", width), parts.norm("ln2", width)];
  const [qkv, out] = [
    parts.linear("attn_qkv", width, 3 * width),
    parts.linear("attn_out", width, width),
  ];
  const [up, down] = [
    parts.linear("ffn_up", width, hidden),
    parts.linear("ffn_down", hidden, width),
  ];
  return {
    weights: parts.weights,
    run(ops, x) {
      ops.scope(() =>
        ops.addLinear(x, ops.attend(ops.linear(ops.norm(x, norms[0]), qkv), heads), out),
      );
      ops.addLinear(x, ops.linear(ops.norm(x, norms[1]), up, TANH_GELU), down);
    },
  };
}

function merger(file: Weights, width: number, tokenWidth: number): Stage {
  const [parts, joined] = [new Parts(file, ""), PATCHES_ACROSS ** 2 * width];
  const norm = parts.norm("v.post_ln", width);
  const [first, second] = [
    parts.linear("mm.0", joined, joined),
    parts.linear("mm.2", joined, tokenWidth),
  ];
  return {
    weights: parts.weights,
    run(ops, x) {
      const tokens = tensorAt(ops.norm(x, norm), x.rows / PATCHES_ACROSS ** 2, joined);
      return ops.linear(ops.linear(tokens, first, EXACT_GELU), second).region;
    },
  };
}

/** For a language model of `tokenWidth`. No weight is read. */
export function describeEncoder(source: GgufModel, tokenWidth: number): Encoder {
  const meta = new Hyperparameters(source, { isCompanion: true });
  meta.check(meta.architecture === "clip", "it is not an image projector", REMEDY);
  const type = meta.get("projector_type") ?? meta.get("vision.projector_type");
  meta.support(
    type === "qwen3vl_merger",
    `a projector of the type ${String(type).slice(0, 60)}`,
    REMEDY,
  );
  const given = meta.size("vision.projection_dim");
  meta.check(
    given === tokenWidth,
    `it is for a model of width ${given}, not ${tokenWidth}`,
    REMEDY,
  );
  const isUsual =
    meta.size("vision.spatial_merge_size", 2) === PATCHES_ACROSS && meta.flag("use_gelu", false);
  meta.support(isUsual, "a projector without GELU, or without four patches to a token", REMEDY);

  const file = new Weights(source, meta, new Blueprint(0, "f16"));
  const [width, blocks] = [meta.size("vision.embedding_length"), meta.size("vision.block_count")];
  meta.support(blocks <= 1024, "more than 1,024 layers", REMEDY);
  const stages = [
    embedding(file, width),
    ...Array.from({ length: blocks }, (_, index) => block(file, width, index)),
    merger(file, width, tokenWidth),
  ];
  file.refuseUnclaimed((name) => /^(a|mm\.a)\./.test(name)); // an encoder of sound
  const tokenSide = PATCHES_ACROSS * meta.size("vision.patch_size");
  return { files: source.files, width, tokenWidth, tokenSide, stages };
}
