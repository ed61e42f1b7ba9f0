// The start of a draft block: it joins a token's embedding to the hidden state of the token before.

import type { DraftLayer, Table } from "../../ops/operations.ts";
import type { Hyperparameters } from "../hyperparameters.ts";
import type { Draft } from "../model.ts";
import type { Weights } from "../weights.ts";
import { epsilonOf, trunkLength, widthOf } from "./common.ts";

/** Some files keep the key that announces a draft block, and leave out its tensors. */
export const hasDraftBlock = (file: Weights): boolean =>
  file.meta.index("nextn_predict_layers", 0) > 0 &&
  file.layer(trunkLength(file.meta)).has("nextn.eh_proj");

/** Refuses a draft block whose sizes under these keys are not the model's. */
export function checkDraftFits(
  draft: Hyperparameters,
  model: Hyperparameters,
  keys: readonly string[] = [],
): void {
  for (const key of ["embedding_length", "rope.dimension_count", ...keys]) {
    draft.check(
      draft.size(key) === model.size(key),
      `its ${key} is another model's`,
      "give --draft the file that was published with this one",
    );
  }
}

export function draftInput(
  weights: Weights,
  embedding: Table,
  streams: number,
): Pick<Draft, "input" | "remember"> {
  const width = embedding.matrix.columns;
  const join = weights.matrix("nextn.eh_proj", 2 * width, widthOf(weights.meta));
  const joined: DraftLayer = {
    embeddingNorm: weights.vector("nextn.enorm", [width]),
    hiddenNorm: weights.vector("nextn.hnorm", [streams * width]),
    history: weights.blueprint.history(1, streams * width),
    streams,
    width,
    epsilon: epsilonOf(weights.meta),
  };
  return {
    input(ops, hidden) {
      const both = ops.draftInput(joined, ops.embed(embedding), hidden); // [tokens × streams, 2 × width]
      return ops.byToken(ops.project(both, join)[0]);
    },
    remember: (ops, hidden) => ops.remember(joined.history, hidden),
  };
}
