// The generator's options, and their resolution into one checked description of a model.

import { blockFormat, type TensorType } from "@moraine/gguf";
import { ARCHITECTURES, type Architecture, type Traits } from "./architectures.ts";
import { hashHeads, PRESET_DIMS, type Dims, type Preset } from "./dims.ts";
import { FEWEST_SPECIALS } from "./tokenizer.ts";
import { PACKS, PLAIN_MIX, type Pack, type TypeMix } from "./type-mix.ts";

export const DRAFT_PLACES = ["none", "inline", "sidecar", "shared-sidecar"] as const;

export interface SyntheticOptions {
  /** "tiny" by default. "full" is the benchmark workload: the types of gsq-q2_0, in one file. */
  preset?: Preset;
  architecture?: Architecture;
  /** The weights depend on it, but not on merging, shards or the number of workers. */
  seed?: number;
  dims?: Partial<Dims>;
  /** The types and shards of a published pack. */
  pack?: Pack;
  /**
   * Changes to the mix. A float type alone stands for every tensor, a quantised one for the dense
   * matrices and the experts. Rows that a type's block does not divide get IQ4_NL, or else F16.
   */
  types?: TensorType | Partial<TypeMix>;
  /** Store down+inject, qkv+gate and beta+alpha as one tensor each, in the first part's type. */
  merged?: boolean;
  /** Store the experts' gate+up as one tensor. */
  mergedExperts?: boolean;
  /** Store q+k+v of an attention layer as one tensor, as the converter's `--fuse-qkv` does. */
  fusedQkv?: boolean;
  /** Store DeltaNet's qkv and gate as `ssm_in`, as the first files of `qwen3next` do. */
  ssmIn?: boolean;
  /** Name things as Ollama's files do, and bundle tensors of an image encoder and a draft block. */
  ollama?: boolean;
  /** Stretch the context by this factor, with YaRN. */
  yarn?: number;
  /** Leave out `output`, so that the embedding is the head. */
  tiedOutput?: boolean;
  /** With 2 the n-gram table is alone in the second. With more, the first has no tensors. */
  shards?: number;
  /** A sidecar is at `draftSidecarPath(path)`; a shared one has no embedding and no head. */
  draft?: (typeof DRAFT_PLACES)[number];
  /** How much routing repeats itself: 0 (tiny's default) not at all, 0.55 (full's) as in real use. */
  skew?: number;
  /** Threads that fill the tensors. By default small models use none, and others every core. */
  workers?: number;
}

export interface Spec extends Required<Omit<SyntheticOptions, "pack" | "types" | "workers">> {
  dims: Dims;
  types: TypeMix;
  traits: Traits;
}

/** An LRU cache of 4,777 experts then hits about 77% of the time, as on the real model. */
const REAL_SKEW = 0.55;

export function resolveSpec(options: SyntheticOptions): Spec {
  const { preset = "tiny", architecture = "qwen4exp" } = options;
  const isFull = preset === "full";
  const pack = options.pack && lookUp(PACKS, options.pack, "pack");
  const traits: Traits = lookUp(ARCHITECTURES, architecture, "architecture");
  const dims = { ...lookUp(PRESET_DIMS, preset, "preset") };
  for (const [name, size] of Object.entries(options.dims ?? {})) {
    lookUp(dims, name, "dimension");
    dims[name as keyof Dims] = size;
  }
  if (!traits.hybrid) Object.assign(dims, { interval: 1, ropeDim: dims.headDim });

  const spec: Spec = {
    preset,
    architecture,
    traits,
    dims,
    types: changeMix(pack ?? (isFull ? PACKS["gsq-q2_0"] : PLAIN_MIX), options.types ?? {}),
    seed: options.seed ?? 0,
    merged: options.merged ?? false,
    mergedExperts: options.mergedExperts ?? false,
    fusedQkv: options.fusedQkv ?? false,
    ssmIn: options.ssmIn ?? false,
    ollama: options.ollama ?? false,
    yarn: options.yarn ?? 1,
    tiedOutput: options.tiedOutput ?? false,
    shards: options.shards ?? pack?.shards ?? 1,
    draft: options.draft ?? "none",
    skew: options.skew ?? (isFull ? REAL_SKEW : 0),
  };
  const broken = rules(spec).find(([holds]) => !holds);
  if (broken) throw new RangeError(`Cannot generate this model: ${broken[1]}.`);
  return spec;
}

/** The draft block, which follows the last layer, is always attention. */
export function isAttention({ layers, interval }: Dims, layer: number): boolean {
  return layer >= layers || (layer + 1) % interval === 0;
}

function lookUp<Table extends object>(table: Table, name: string, what: string) {
  if (Object.hasOwn(table, name)) return table[name as keyof Table];
  throw new RangeError(`Unknown ${what} "${name}". Use one of ${Object.keys(table).join(", ")}.`);
}

function changeMix(base: TypeMix, changes: TensorType | Partial<TypeMix>): TypeMix {
  if (typeof changes === "object") {
    for (const name of Object.keys(changes)) {
      lookUp({ ...PLAIN_MIX, expertsDown: 0, draft: 0, draftExperts: 0 }, name, "group of tensors");
    }
    return { ...base, ...(changes.experts && { expertsDown: changes.experts }), ...changes };
  }
  const type = changes;
  if (blockFormat(type).weights > 1) return changeMix(base, { dense: type, experts: type });
  const pleConv = type === "F32" ? type : "F16";
  return { dense: type, experts: type, small: type, pleTable: type, pleConv };
}

function rules({ dims: d, traits, ...spec }: Spec): [holds: boolean, rule: string][] {
  const isCount = (value: number, least: number) => Number.isSafeInteger(value) && value >= least;
  const streamRules: [boolean, string][] = [
    [d.hc >= 2, "hc must be at least 2"],
    [d.ropeDim <= d.indexDim, "ropeDim must fit in indexDim"],
    [d.indexRatio >= 2, "indexRatio must be at least 2"],
    [d.indexBudget % d.indexRatio === 0, "indexRatio must divide indexBudget"],
    [!isAttention(d, d.pleLayer), "pleLayer must be a DeltaNet layer"],
    [d.embd % hashHeads(d) === 0, "twice pleHeadsPerNgram must divide embd"],
  ];
  return [
    ...Object.entries(d).map(([name, size]): [boolean, string] => [
      isCount(size, name === "pleLayer" ? 0 : 1),
      `${name} cannot be ${size}`,
    ]),
    [isCount(spec.seed, 0), "the seed must be a whole number"],
    [isCount(spec.shards, 1), "shards must be at least 1"],
    [spec.skew >= 0, "skew must not be negative"],
    [DRAFT_PLACES.includes(spec.draft), `draft must be one of ${DRAFT_PLACES.join(", ")}`],
    [spec.draft === "none" || !!traits.hybrid, `${spec.architecture} has no draft block`],
    [!spec.merged || !!traits.streams, `${spec.architecture} has no merged tensors`],
    [!spec.mergedExperts || traits.feedForward === "experts+shared", "its experts cannot merge"],
    [!spec.ssmIn || !!traits.groupedHeads, `${spec.architecture} has no ssm_in`],
    [
      !spec.ollama || (!!traits.hybrid && !traits.streams),
      "Ollama has no layout of its own for it",
    ],
    [isCount(spec.yarn, 1), "yarn must be a whole number"],
    [d.layers >= d.interval, `it takes ${d.interval} layers to reach an attention layer`],
    [d.heads % d.kvHeads === 0, "kvHeads must divide heads"],
    [d.gdnVHeads % d.gdnKHeads === 0, "gdnKHeads must divide gdnVHeads"],
    [d.ropeDim % 2 === 0 && d.ropeDim <= d.headDim, "ropeDim must be even and fit in headDim"],
    [d.expertsUsed <= d.experts, "expertsUsed must not exceed experts"],
    [d.specials >= FEWEST_SPECIALS, `specials must be at least ${FEWEST_SPECIALS}`],
    [d.vocab - d.specials > 256, "vocab must hold 256 bytes, a merge and the specials"],
    ...(traits.streams ? streamRules : []),
  ];
}
