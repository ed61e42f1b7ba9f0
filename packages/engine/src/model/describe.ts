// From a file's header to a model and its blueprint. No weight is read.

import type { GgufModel } from "@moraine/gguf";
import { EngineError } from "../errors.ts";
import type { RuntimeOptions } from "../options.ts";
import { qwen35 } from "./architectures/qwen35.ts";
import { qwen4exp } from "./architectures/qwen4exp.ts";
import { llama, qwen3 } from "./architectures/transformer.ts";
import { Blueprint } from "./blueprint.ts";
import { Hyperparameters } from "./hyperparameters.ts";
import type { Model } from "./model.ts";
import { trunkLength } from "./parts/common.ts";
import { Weights } from "./weights.ts";

const ARCHITECTURES = new Map<string, (weights: Weights, draftFile?: Weights) => Model>(
  Object.entries({
    qwen4exp,
    qwen35moe: qwen35,
    qwen35,
    qwen3moe: qwen3,
    qwen3,
    granitemoe: llama,
    llama,
  }),
);

const DEFAULT_CONTEXT = 32_768;

export interface Description {
  readonly model: Model;
  readonly blueprint: Blueprint;
}

function chooseContext(meta: Hyperparameters, asked?: number): number {
  const trained = meta.size("context_length");
  if (asked === undefined || asked <= trained) return asked ?? Math.min(trained, DEFAULT_CONTEXT);
  const message = `--context ${asked} is more than the ${trained} tokens that this model supports`;
  throw new EngineError("invalid-option", message);
}

const hasDraftBlock = ({ meta }: Weights): boolean =>
  meta.architecture === "qwen4exp" && meta.index("nextn_predict_layers", 0) > 0;

export function describeModel(
  file: GgufModel,
  options: RuntimeOptions,
  draftFile?: GgufModel,
): Description {
  const meta = new Hyperparameters(file);
  const build = ARCHITECTURES.get(meta.architecture);
  const known = [...ARCHITECTURES.keys()].join(", ");
  meta.support(
    build !== undefined,
    `the architecture "${meta.architecture}"`,
    `use one of ${known}`,
  );

  const blueprint = new Blueprint(chooseContext(meta, options.context), options.kv ?? "f16");
  const weights = new Weights(file, blueprint);
  const isSidecar = hasDraftBlock(weights) && !weights.layer(0).has("hc_attn_norm");
  meta.check(!isSidecar, "it is only a draft block", "give it to --draft, beside the model");
  let draft = options.draft !== "off" && hasDraftBlock(weights) ? weights : undefined;
  if (draftFile) {
    draft = new Weights(draftFile, blueprint);
    const fits = hasDraftBlock(draft) && draft.meta.architecture === meta.architecture;
    const problem = `it has no draft block for a ${meta.architecture} model`;
    draft.meta.check(
      fits,
      problem,
      "give --draft the mtp-*.gguf file of this model, or leave it out",
    );
  }
  const model = build!(weights, draft);
  weights.refuseUnclaimed((name) => Number(/^blk\.(\d+)\./.exec(name)?.[1]) >= trunkLength(meta));
  return { model, blueprint };
}
