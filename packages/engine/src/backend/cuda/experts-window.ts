// The launches of a window's experts: routing.cu at both ends, and experts_window.cu between.

import type { Arena } from "../../ops/memory.ts";
import type { Operations } from "../../ops/operations.ts";
import { sum } from "../../sizes.ts";
import type { Activations } from "./activations.ts";
import { tileExpert, type Parts, type Step } from "./expert-tiling.ts";
import type { HandOffMemory } from "./hand-off-memory.ts";
import { threadEach, type KernelCall } from "./kernels.ts";
import { requireRoutable } from "./limits.ts";
import { checkShared, most } from "./tiling.ts";

/** Small blocks spread a fetched expert over more multiprocessors, which pull it in sooner. */
const WARPS = { up: 4, down: 4 };

export function experts(
  op: Operations["Experts"],
  x: Activations,
  scratch: Arena,
  { forKernels: handOff, plan }: HandOffMemory,
): KernelCall[] {
  requireRoutable(op);
  const { tokens, used, bank } = op;
  const shared: Parts | null = op.shared && {
    gate: { matrix: op.shared.gate },
    up: { matrix: op.shared.up },
    down: { matrix: op.shared.down },
  };
  const tiled = (parts: Parts, count: number) => {
    // Only a routed expert may run on the CPU, so only its sums must keep the exact order.
    const tiling = { warps: WARPS, tokens: 1, exact: parts === bank };
    return { ...tileExpert(parts, tiling, tokens * count, scratch), count };
  };
  const kinds = shared ? [tiled(bank, used), tiled(shared, 1)] : [tiled(bank, used)];
  const args = {
    op,
    handOff,
    plan,
    x,
    outputs: scratch.tensor(tokens * sum(kinds.map(({ count }) => count)), x.width),
    routed: kinds[0].expert,
    shared: kinds.at(1)?.expert ?? null,
  };
  const over = (step: Step): KernelCall => ({
    kernel: `experts_window/experts_${step}`,
    args,
    grid: [tokens * sum(kinds.map((kind) => kind.count * kind[step].blocks))],
    threads: 32 * WARPS[step],
    sharedBytes: checkShared(most(kinds, (kind) => kind[step].sharedBytes)),
    reads: sum(kinds.map((kind) => kind.count * kind[step].reads)), // if all tokens route alike
  });
  const { grid, threads } = threadEach(op.x.width);
  return [
    { kernel: "routing/route_window", args, grid: [1], threads },
    over("up"),
    over("down"),
    { kernel: "routing/combine_window", args, grid: [grid[0], tokens], threads },
  ];
}
