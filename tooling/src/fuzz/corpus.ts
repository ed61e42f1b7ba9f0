// The sound models that the fuzzer damages: very small ones that between them have every part.

import { readdirSync, rmSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { layOutGguf, openGguf, type MetadataEntry, type TensorDescription } from "@moraine/gguf";
import { planFiles, type PlannedFile } from "../synth/files.ts";
import { planProjector } from "../synth/projector.ts";
import { resolveSpec, type SyntheticOptions } from "../synth/spec.ts";
import { writeSyntheticModel, writeSyntheticProjector } from "../synth/write.ts";

export interface SampleFile {
  name: string;
  readonly metadata: Map<string, MetadataEntry>;
  readonly tensors: (TensorDescription & { readonly data: Uint8Array })[];
  /** Written in place of the metadata and the tensors. */
  bytes?: Buffer;
}

export interface Sample {
  /** The shards, then any sidecar. */
  readonly files: SampleFile[];
  /** The names that a user would give as the model, and after `--draft` and `--mmproj`. */
  model: string;
  draft?: string;
  mmproj?: string;
  /** Brings in the expert cache, which has its own view of the experts' sizes. */
  cacheSlots?: number;
}

const DIMS = {
  layers: 2,
  interval: 2,
  pleLayer: 0,
  vocab: 296,
  context: 64,
  embd: 64,
  hc: 2,
  heads: 2,
  kvHeads: 1,
  indexHeads: 2,
  gdnKHeads: 1,
  gdnVHeads: 2,
  experts: 4,
  expertsUsed: 2,
  denseFf: 64,
  pleHeadsPerNgram: 1,
  pleRows: 10,
};

/** Sidecars differ in their dimensions, so that one in another's place does not simply fit. */
const MODELS: readonly SyntheticOptions[] = [
  {},
  { merged: true, mergedExperts: true, draft: "inline" },
  { types: "F16" },
  { architecture: "qwen35moe" },
  { architecture: "qwen3", tiedOutput: true },
  { architecture: "granitemoe" },
  { architecture: "qwen3next", fusedQkv: true, yarn: 4 },
  { architecture: "qwen3next", ssmIn: true, types: "MXFP4" },
  { architecture: "qwen35", ollama: true, types: "IQ1_S", dims: { embd: 256 } },
  { shards: 2 },
  { shards: 3, draft: "inline", dims: { experts: 3 } },
  { draft: "sidecar" },
  { architecture: "qwen35moe", draft: "inline" },
  { draft: "sidecar", dims: { embd: 128, layers: 3 } },
  { draft: "shared-sidecar", shards: 3, dims: { experts: 6, expertsUsed: 3, heads: 4 } },
];

/** Those that come with a projector too. */
const SEEING = [0, 1, 3];

async function readTensors(path: string): Promise<Map<string, Uint8Array>> {
  const model = await openGguf(path);
  const data = new Map<string, Uint8Array>();
  for (const name of model.tensors.keys()) data.set(name, await model.read(name));
  await model.close();
  return data;
}

async function readSampleFile({ path, metadata, tensors }: PlannedFile): Promise<SampleFile> {
  const data = await readTensors(path);
  return {
    name: basename(path),
    metadata: new Map(Object.entries(metadata)),
    tensors: tensors.map(({ name, shape, type }) => ({ name, shape, type, data: data.get(name)! })),
  };
}

async function makeSample(folder: string, options: SyntheticOptions): Promise<Sample> {
  const target = join(folder, "sample.gguf");
  await writeSyntheticModel(target, options);
  const files = await Promise.all(planFiles(target, resolveSpec(options)).map(readSampleFile));
  const draft = options.draft?.endsWith("sidecar") ? files.at(-1)!.name : undefined;
  return { files, model: files[0].name, draft };
}

async function withProjector(folder: string, sample: Sample): Promise<Sample> {
  const [path, options] = [join(folder, "mmproj.gguf"), { blocks: 1, tokenWidth: DIMS.embd }];
  await writeSyntheticProjector(path, options);
  const projector = await readSampleFile(planProjector(path, options));
  return { ...sample, files: [...sample.files, projector], mmproj: projector.name };
}

export async function makeCorpus(folder: string): Promise<Sample[]> {
  const samples: Sample[] = [];
  for (const options of MODELS) {
    samples.push(await makeSample(folder, { ...options, dims: { ...DIMS, ...options.dims } }));
  }
  for (const index of SEEING) samples.push(await withProjector(folder, samples[index]));
  return samples;
}

export function encode({ metadata, tensors }: SampleFile): { bytes: Buffer; headerBytes: number } {
  const layout = layOutGguf(metadata, tensors);
  const bytes = Buffer.alloc(layout.bytes);
  bytes.set(layout.header);
  for (const [index, { offset, bytes: size }] of layout.extents.entries()) {
    bytes.set(tensors[index].data.subarray(0, size), offset);
  }
  return { bytes, headerBytes: layout.header.length };
}

/** Afterwards `folder` holds this sample alone. */
export function writeSample(folder: string, { files }: Sample): void {
  for (const name of readdirSync(folder)) rmSync(join(folder, name));
  for (const file of files)
    writeFileSync(join(folder, file.name), file.bytes ?? encode(file).bytes);
}
