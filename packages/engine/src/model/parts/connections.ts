// The two kinds of residual: one stream behind a norm, or several behind a learnt mix.

import { MAX_STREAMS } from "../../ops/native.gen.ts";
import type { Connection } from "../model.ts";
import type { Weights } from "../weights.ts";
import { epsilonOf, widthOf } from "./common.ts";

/** `inputScale` is folded into the norm's gain; `outputScale` multiplies the block's output. */
export function plainConnection(
  weights: Weights,
  role: string,
  { inputScale = 1, outputScale = 1 } = {},
): Connection {
  const gain = weights.vector(role, [widthOf(weights.meta)], inputScale);
  const epsilon = epsilonOf(weights.meta);
  return (ops, stream) => ({
    input: ops.norm(stream, gain, epsilon),
    residual: { data: stream, gains: null, streams: 1, scale: outputScale },
  });
}

export function streamsOf({ meta }: Weights): number {
  const streams = meta.size("hyper_connection.count");
  meta.support(streams <= MAX_STREAMS, `more than ${MAX_STREAMS} residual streams`);
  return streams;
}

/** The connections before a head only read, so they have no `inject`. */
export function hyperConnection(
  weights: Weights,
  name: string,
  { writes = true } = {},
): Connection {
  const { meta, blueprint } = weights;
  const [width, streams] = [widthOf(meta), streamsOf(weights)];
  const [wide, rank] = [streams * width, meta.size("hyper_connection.low_rank")];
  const [down, inject] = writes
    ? weights.storedParts(`${name}_down_inject`, wide, [
        [`${name}_down`, rank],
        [`${name}_inject`, streams],
      ])
    : [weights.stored(`${name}_down`, wide, rank)];
  const connection = {
    index: blueprint.connections.length,
    norm: weights.vector(`${name}_norm`, [wide]),
    down,
    up: weights.stored(`${name}_up`, rank, wide),
    inject: writes ? weights.keep(inject) : null,
    streams,
    width,
    epsilon: epsilonOf(meta),
  };
  blueprint.connections.push(connection);
  return (ops, data) => {
    const { input, gains } = ops.hyperMix(data, connection);
    return { input, residual: { data, gains, streams, scale: 1 } };
  };
}
