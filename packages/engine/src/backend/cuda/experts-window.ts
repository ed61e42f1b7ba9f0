// The launches of a window's experts: routing.cu at both ends, and experts_window.cu between.

import type { Arena } from "../../ops/memory.ts";
import type { Operations } from "../../ops/operations.ts";
import { sum } from "../../sizes.ts";
import type { Activations } from "./activations.ts";
import { EXPERT_WARPS, type Half, type Parts, tileExpert } from "./expert-tiling.ts";
import type { HandOffMemory } from "./hand-off-memory.ts";
import { threadEach, type KernelCall } from "./kernels.ts";
import { requireRoutable } from "./limits.ts";
import { checkShared, most } from "./tiling.ts";

export const WAITING_PART = "experts: waiting for the CPU, summing";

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
    return { ...tileExpert(parts, parts === bank, tokens * count, scratch), count };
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
  const over = (half: Half): KernelCall => ({
    kernel: `experts_window/experts_${half}`,
    args,
    grid: [tokens * sum(kinds.map((kind) => kind.count * kind[half].blocks))],
    threads: 32 * EXPERT_WARPS,
    sharedBytes: checkShared(most(kinds, (kind) => kind[half].sharedBytes)),
    reads: sum(kinds.map((kind) => kind.count * kind[half].reads)), // if all tokens route alike
    part: `experts: ${half === "up" ? "gate and up" : half}, with fetches`,
  });
  const { grid, threads } = threadEach(op.x.width);
  return [
    { kernel: "routing/route_window", args, grid: [1], threads, part: "experts: routing" },
    over("up"),
    over("down"),
    {
      kernel: "routing/combine_window",
      args,
      grid: [grid[0], tokens],
      threads,
      part: WAITING_PART,
    },
  ];
}
