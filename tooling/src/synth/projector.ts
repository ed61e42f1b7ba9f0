// An image projector with random weights, as llama.cpp's converter writes Qwen's.

import type { TensorType } from "@moraine/gguf";
import { PRESET_DIMS, type Preset } from "./dims.ts";
import { planFile, type PlannedFile } from "./files.ts";
import { all } from "./metadata.ts";
import type { SyntheticTensor } from "./tensors.ts";

export interface ProjectorOptions {
  readonly preset?: Preset;
  readonly blocks?: number;
  /** Of the language model. By default, the preset's. */
  readonly tokenWidth?: number;
  /** Of the matrices; BF16 by default. */
  readonly type?: TensorType;
  readonly name?: string;
  readonly seed?: number;
}

/** Both have heads of 72, and a feed-forward whose width is no multiple of 32. */
const SIZES = {
  tiny: { blocks: 2, width: 144, hidden: 208, heads: 2, tableSide: 6 },
  full: { blocks: 27, width: 1152, hidden: 4304, heads: 16, tableSide: 48 },
};
const PATCH_SIDE = 16;

function tensor(
  name: string,
  shape: number[],
  type: TensorType,
  std: number,
  mean = 0,
): SyntheticTensor {
  const rows = shape.slice(1).reduce((product, size) => product * size, 1);
  return { name, shape, type, parts: [{ name, rows, std, mean }] };
}

export function planProjector(path: string, options: ProjectorOptions): PlannedFile {
  const { preset = "tiny", type = "BF16", tokenWidth = PRESET_DIMS[preset].embd } = options;
  const { width, hidden, heads, tableSide } = SIZES[preset];
  const blocks = options.blocks ?? SIZES[preset].blocks;
  const bias = (name: string, length: number) => tensor(`${name}.bias`, [length], "F32", 0.2);
  const norm = (name: string) => [
    tensor(`${name}.weight`, [width], "F32", 0.1, 1),
    bias(name, width),
  ];
  const linear = (name: string, columns: number, rows: number, gain = 1) => [
    tensor(
      `${name}.weight`,
      [columns, rows],
      type === "Q8_0" && columns % 32 ? "F16" : type,
      gain / Math.sqrt(columns),
    ),
    bias(name, rows),
  ];
  const tensors = [
    ...["weight", "weight.1"].map((frame) =>
      tensor(`v.patch_embd.${frame}`, [PATCH_SIDE, PATCH_SIDE, 3, width], "F32", 0.04),
    ),
    bias("v.patch_embd", width),
    tensor("v.position_embd.weight", [width, tableSide ** 2], "F32", 0.5),
    ...Array.from({ length: blocks }, (_, index) => `v.blk.${index}`).flatMap((block) => [
      ...norm(`${block}.ln1`),
      // With this gain, attention is sharp enough for a wrong turn to show.
      ...linear(`${block}.attn_qkv`, width, 3 * width, 1.5),
      ...linear(`${block}.attn_out`, width, width, 0.7),
      ...norm(`${block}.ln2`),
      ...linear(`${block}.ffn_up`, width, hidden),
      ...linear(`${block}.ffn_down`, hidden, width),
    ]),
    ...norm("v.post_ln"),
    ...linear("mm.0", 4 * width, 4 * width),
    ...linear("mm.2", 4 * width, tokenWidth, 1.5),
  ];
  return planFile(path, tensors, {
    ...all("string", {
      "general.architecture": "clip",
      "general.type": "mmproj",
      ...(options.name && { "general.name": options.name }),
      "clip.projector_type": "qwen3vl_merger",
    }),
    ...all("bool", {
      "clip.has_vision_encoder": true,
      "clip.use_gelu": true,
      "clip.vision.is_deepstack_layers": Array<boolean>(blocks).fill(false),
    }),
    ...all("u32", {
      "clip.vision.block_count": blocks,
      "clip.vision.embedding_length": width,
      "clip.vision.feed_forward_length": hidden,
      "clip.vision.attention.head_count": heads,
      "clip.vision.patch_size": PATCH_SIDE,
      "clip.vision.spatial_merge_size": 2,
      "clip.vision.image_size": PATCH_SIDE * tableSide,
      "clip.vision.projection_dim": tokenWidth,
    }),
    ...all("f32", {
      "clip.vision.attention.layer_norm_epsilon": 1e-6,
      "clip.vision.image_mean": [0.5, 0.45, 0.4],
      "clip.vision.image_std": [0.5, 0.55, 0.6],
    }),
  });
}
