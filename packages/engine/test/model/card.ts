// Plans a model at its real size for a gaming card, from its header alone.

import type { SyntheticOptions } from "../../../../tooling/src/index.ts";
import { planFiles } from "../../../../tooling/src/synth/files.ts";
import { resolveSpec } from "../../../../tooling/src/synth/spec.ts";
import { describeModel } from "../../src/model/describe.ts";
import { resolveOptions, type RuntimeOptions } from "../../src/options.ts";
import { defaultContext, makePlan } from "../../src/plan/planner.ts";
import { imagine } from "../../src/plan/resources.ts";
import { GIB } from "../../src/sizes.ts";

/** It lowers every operation for CUDA, which refuses what does not fit in 99 KB of shared memory. */
export function wholePlan(model: SyntheticOptions, given: RuntimeOptions = {}) {
  // The vocabulary changes no row's length, and takes most of the time.
  const dims = { vocab: 512, specials: 32, ...model.dims };
  const files = planFiles("m.gguf", resolveSpec({ preset: "full", ...model, dims }));
  const tensors = files.flatMap(({ path, tensors, layout }) =>
    tensors.map((tensor, i) => [tensor.name, { ...tensor, ...layout.extents[i], file: path }]),
  );
  const metadata = Object.entries(files[0].metadata).map(([key, { value }]) => [key, value]);
  const header = { files: ["m.gguf"], metadata: new Map(metadata), tensors: new Map(tensors) };
  const options = resolveOptions(given);
  const ram = (options.ramGib ?? 256) * GIB;
  const resources = { ...imagine(options.vramGib ?? 12, {}), ram, allRam: ram };
  const context = options.context ?? defaultContext(describeModel(header, {}), options, resources);
  return makePlan(describeModel(header, { ...options, context }), options, resources);
}

export const planForCard = (model: SyntheticOptions, options?: RuntimeOptions) =>
  wholePlan(model, options).summary;
