// The experts of a prefill chunk. Between routing and computing, the host sorts the routes and
// brings the experts.

import { offsetBy, type Arena, type Tensor } from "../../ops/memory.ts";
import { MAX_WINDOW, TILE_SIDE } from "../../ops/native.gen.ts";
import type { Operations, SharedExpert } from "../../ops/operations.ts";
import { type Activations, floatsOnly, inputFor, roundedBytes } from "./activations.ts";
import type { Card, CardSetup } from "./card.ts";
import { type ExpertFeed, scheduleBytes } from "./expert-feed.ts";
import type { Gpu } from "./gpu.ts";
import { LONGEST_SHARED_CHUNK } from "./hand-off-memory.ts";
import type { KernelCall } from "./kernels.ts";
import { projectPrompt, TILE_LAUNCH } from "./project-prefill.ts";
import { sharedLowerings } from "./shared-kernels.ts";
import { isFloat } from "./tiling.ts";
import { copyBytes, type Transfer } from "./transfers.ts";

/** Of a prefill pass: a launch, a transfer, or host code. */
export type Step = KernelCall | Transfer | ((gpu: Gpu, feed: ExpertFeed) => void | Promise<void>);

function sharedExpert(
  shared: SharedExpert,
  x: Activations,
  out: Tensor,
  scratch: Arena,
  card: Card,
): Step[] {
  const [gate, up] = [0, 1].map(() => scratch.tensor(out.rows, shared.gate.rows));
  return [
    ...projectPrompt(x, [shared.gate, shared.up], [gate, up], scratch, card),
    ...sharedLowerings(scratch).Gate({ gate, up, out: gate, count: gate.rows * gate.width }),
    ...projectPrompt(floatsOnly(gate), [shared.down], [out], scratch, card),
  ];
}

export function experts(
  op: Operations["Experts"],
  input: Activations,
  scratch: Arena,
  setup: CardSetup,
): Step[] {
  const { tokens, bank } = op;
  const { card, schedules, handOff } = setup;
  const [routes, { width }, hiddenWidth] = [tokens * op.used, op.x, bank.up.matrix.rows];
  const matrices = [bank.gate, bank.up, bank.down].map(({ matrix }) => matrix);
  const { x, rounding } = inputFor(matrices.slice(0, 2), input, scratch);
  const shared = op.shared && scratch.tensor(tokens, width);
  let sharing: Step[] = [];
  scratch.scope(() => (sharing = shared ? sharedExpert(op.shared!, x, shared, scratch, card) : []));

  const hidden = isFloat(bank.down.matrix)
    ? floatsOnly(scratch.tensor(routes, hiddenWidth))
    : {
        values: null,
        rounded: scratch.reserve(roundedBytes(routes, hiddenWidth)),
        width: hiddenWidth,
      };
  const order = scratch.reserve(scheduleBytes(bank, tokens));
  const outputs = scratch.reserve(2 * routes * width);
  const args = { op, x, order, hidden, outputs, shared, tiles: null, down: false };
  const blocks = { up: (2 * hiddenWidth) / TILE_SIDE, down: width / TILE_SIDE };
  // Only in block formats does the CPU get the same bits.
  const mayShare = tokens <= LONGEST_SHARED_CHUNK && !matrices.some(isFloat);

  const sendInputs: Step = (gpu, feed) => {
    if (!mayShare || !feed.canShare) return;
    gpu.queue(copyBytes(handOff.host.inputs, op.x, 4 * tokens * width));
    feed.sentInputs();
  };
  const multiply: Step = async (gpu, feed) => {
    const batches = await feed.schedule(mayShare);
    gpu.queue({ target: order, source: schedules.schedule.part(0, order.bytes) });
    for await (const { offset, count } of batches) {
      for (const half of ["up", "down"] as const) {
        gpu.queue({
          kernel: "experts_prefill/experts_prefill",
          args: { ...args, tiles: offsetBy(order, offset), down: half === "down" },
          grid: [Math.ceil(blocks[half]), count],
          ...TILE_LAUNCH,
        });
      }
    }
  };
  const takeAnswers: Step = async (gpu, feed) => {
    const count = await feed.answers();
    if (count === 0) return;
    const answers = { misses: handOff.host.misses, answers: handOff.host.outputs, outputs, width };
    gpu.queue({ kernel: "routing/take_answers", args: answers, grid: [count], threads: 256 });
  };
  const groups = Math.ceil(tokens / MAX_WINDOW);
  return [
    { kernel: "routing/route_prefill", args: op, grid: [groups], threads: 256 },
    { target: schedules.routes, source: op.routes.part(0, 4 * routes) },
    (_, feed) => feed.routed(),
    // These run while the host sorts the routes.
    sendInputs,
    ...rounding,
    ...sharing,
    multiply,
    takeAnswers,
    { kernel: "routing/combine_prefill", args, grid: [tokens], threads: 256 },
  ];
}
