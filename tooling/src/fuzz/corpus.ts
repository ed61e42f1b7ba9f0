// The sound files that the fuzzer damages: very small models that between them have every part.

import { join } from "node:path";
import { openGguf, type MetadataEntry, type TensorDescription } from "@moraine/gguf";
import type { SyntheticOptions } from "../synth/spec.ts";
import { writeSyntheticModel } from "../synth/write.ts";

export interface Sample {
  readonly metadata: ReadonlyMap<string, MetadataEntry>;
  readonly tensors: readonly (TensorDescription & { readonly data: Uint8Array })[];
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

const MODELS: readonly SyntheticOptions[] = [
  {},
  { merged: true, mergedExperts: true, draft: "inline" },
  { types: "F16" },
  { architecture: "qwen35moe" },
  { architecture: "qwen3", tiedOutput: true },
  { architecture: "granitemoe" },
];

export async function makeCorpus(folder: string): Promise<Sample[]> {
  const samples: Sample[] = [];
  for (const options of MODELS) {
    const path = await writeSyntheticModel(join(folder, "sample.gguf"), { ...options, dims: DIMS });
    const model = await openGguf(path);
    const tensors = [...model.tensors.values()].map(async (tensor) => ({
      ...tensor,
      data: await model.read(tensor),
    }));
    samples.push({ metadata: model.storedMetadata, tensors: await Promise.all(tensors) });
    await model.close();
  }
  return samples;
}
