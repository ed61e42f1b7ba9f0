// From a file's header to a model and its blueprint. No weight is read.

import type { GgufModel } from "@moraine/gguf";
import { EngineError } from "../errors.ts";
import type { RuntimeOptions } from "../options.ts";
import { ARCHITECTURES } from "./architectures/index.ts";
import { Blueprint } from "./blueprint.ts";
import { describeEncoder, type Encoder } from "./encoder.ts";
import { Hyperparameters } from "./hyperparameters.ts";
import type { Model } from "./model.ts";
import { trunkLength } from "./parts/common.ts";
import { hasDraftBlock } from "./parts/draft.ts";
import { longestContext } from "./parts/rope.ts";
import { PICTURE_MARKERS } from "./picture.ts";
import { refuseUnclaimedKeys } from "./unclaimed-keys.ts";
import { Weights } from "./weights.ts";

/** Ollama's files also hold the image encoder, its projector and a draft block, under these names. */
const BUNDLED = /^(v|mm|mtp)\./;

/** Every layer has one of these. */
const FIRST_NORMS = ["attn_norm", "hc_attn_norm"];

export interface Description {
  readonly model: Model;
  readonly blueprint: Blueprint;
  readonly encoder?: Encoder;
}

/** Files that are published beside a model. */
export interface Companions {
  readonly draft?: GgufModel;
  readonly projector?: GgufModel;
}

/** The id that stands in for a picture's tokens. Undefined if the model cannot read pictures. */
export function pictureTokenOf(file: GgufModel): number | undefined {
  const meta = new Hyperparameters(file);
  const names = file.metadata.get("tokenizer.ggml.tokens");
  if (!ARCHITECTURES.get(meta.architecture)?.seesPictures || !Array.isArray(names))
    return undefined;
  const ids = PICTURE_MARKERS.map((marker) => (names as unknown[]).lastIndexOf(marker));
  return ids.includes(-1) ? undefined : ids[1];
}

function chooseContext(meta: Hyperparameters, asked?: number): number {
  const trained = longestContext(meta);
  if (asked === undefined || asked <= trained) return asked ?? trained;
  const message = `--context ${asked} is more than the ${trained} tokens that this model supports`;
  throw new EngineError("invalid-option", message);
}

const canDraft = (file: Weights): boolean =>
  !!ARCHITECTURES.get(file.meta.architecture)?.drafts && hasDraftBlock(file);

export function describeModel(
  file: GgufModel,
  options: RuntimeOptions,
  { draft: draftFile, projector }: Companions = {},
): Description {
  const meta = new Hyperparameters(file);
  const architecture = ARCHITECTURES.get(meta.architecture);
  const known = [...ARCHITECTURES.keys()].join(", ");
  meta.support(
    architecture !== undefined,
    `the architecture "${meta.architecture}"`,
    `use one of ${known}`,
  );

  const pictureToken = projector && pictureTokenOf(file);
  meta.support(
    !projector || pictureToken !== undefined,
    "reading pictures with this model",
    "drop --mmproj",
  );
  const context = chooseContext(meta, options.context);
  const blueprint = new Blueprint(context, options.kv ?? "f16", pictureToken);
  const weights = new Weights(file, meta, blueprint);
  const isSidecar = canDraft(weights) && !FIRST_NORMS.some((role) => weights.layer(0).has(role));
  meta.check(!isSidecar, "it is only a draft block", "give it to --draft, beside the model");
  let draft = options.draft !== "off" && canDraft(weights) ? weights : undefined;
  if (draftFile) {
    draft = new Weights(draftFile, new Hyperparameters(draftFile), blueprint);
    const fits = canDraft(draft) && draft.meta.architecture === meta.architecture;
    const problem = `it has no draft block for a ${meta.architecture} model`;
    draft.meta.check(
      fits,
      problem,
      "give --draft the mtp-*.gguf file of this model, or leave it out",
    );
  }
  const model = architecture!.build(weights, draft);
  const isPastTrunk = (name: string) =>
    Number(/^blk\.(\d+)\./.exec(name)?.[1]) >= trunkLength(meta);
  weights.refuseUnclaimed((name) => isPastTrunk(name) || BUNDLED.test(name));
  refuseUnclaimedKeys(meta, blueprint.contextLength);
  // These files store their weights in a rotated basis, and say so outside the architecture's keys.
  meta.support(!file.metadata.has("prism.hadamard.version"), "a Hadamard rotation of the weights");
  return { model, blueprint, encoder: projector && describeEncoder(projector, model.head.columns) };
}
