// The routed experts of a prefill chunk: experts_prefill.cu in a long prompt, experts_short.cu in a
// short one. Between routing and computing, the host sorts the routes and brings the experts.

import { offsetBy, type Arena, type Pointer } from "../../ops/memory.ts";
import { LONG_TILE_ROUTES, MAX_WINDOW, SHORT_TILE_ROUTES } from "../../ops/native.gen.ts";
import type { ExpertBank, Operations } from "../../ops/operations.ts";
import { withRoundedCopy } from "./activations.ts";
import type { CudaBackend } from "./backend.ts";
import { type ExpertFeed, scheduleBytes } from "./expert-feed.ts";
import { tileExpert, tileStep, warpsFor, type Tiling } from "./expert-tiling.ts";
import type { Gpu } from "./gpu.ts";
import { threadEach, type KernelCall } from "./kernels.ts";
import { isFloat, SHARED_BYTES } from "./tiling.ts";
import { copyBytes, type Transfer } from "./transfers.ts";

/** Of a prefill pass: a launch, a transfer, or host code. */
export type Step = KernelCall | Transfer | ((gpu: Gpu, feed: ExpertFeed) => void | Promise<void>);

type Experts = Operations["Experts"];

interface Given {
  /** In BF16. */
  readonly x: Pointer;
  /** The shared expert's output. */
  readonly shared: Pointer | null;
  readonly short: boolean;
}

/** What the kernels of both arithmetics take. */
interface Common {
  readonly op: Experts;
  readonly order: Pointer;
  readonly shared: Pointer | null;
}

/** What one arithmetic adds to the steps that both have. */
interface Arithmetic {
  readonly afterRouting: readonly Step[];
  /** The two launches over a batch of so many tiles. */
  products(tiles: Pointer, count: number): KernelCall[];
  readonly combining: readonly Step[];
}

function inBf16(common: Common, x: Pointer, scratch: Arena): Arithmetic {
  const { op } = common;
  const [routes, hiddenWidth] = [op.tokens * op.used, op.bank.up.matrix.rows];
  const hidden = scratch.reserve(2 * routes * hiddenWidth);
  const outputs = scratch.reserve(2 * routes * op.x.width);
  const args = { ...common, x, hidden, outputs, tiles: null };
  const blocks = { up: Math.ceil(hiddenWidth / 64), down: Math.ceil(op.x.width / 128) };
  return {
    afterRouting: [],
    products: (tiles, count) =>
      (["up", "down"] as const).map((step) => ({
        kernel: `experts_prefill/experts_${step}_prefill`,
        args: { ...args, tiles },
        grid: [blocks[step], count],
        threads: 128,
        sharedBytes: 64 * 1024,
      })),
    combining: [{ kernel: "routing/combine_prefill", args, grid: [op.tokens], threads: 256 }],
  };
}

/** Undefined for floats, which tensor cores multiply far faster, and for rows that are too long. */
function exactTiling(bank: ExpertBank): Tiling | undefined {
  const tiling = { warps: warpsFor(bank), tokens: SHORT_TILE_ROUTES, exact: true };
  const steps = [tileStep(bank, "up", tiling), tileStep(bank, "down", tiling)];
  if (steps.some(({ sharedBytes }) => sharedBytes > SHARED_BYTES)) return undefined;
  return [bank.gate, bank.up, bank.down].some(({ matrix }) => isFloat(matrix)) ? undefined : tiling;
}

function exactly(common: Common, tiling: Tiling, scratch: Arena, backend: CudaBackend): Arithmetic {
  const [{ op }, { host }] = [common, backend.handOff];
  const [routes, { width }] = [op.tokens * op.used, op.x];
  const x = withRoundedCopy(op.x, scratch);
  const tiled = tileExpert(op.bank, tiling, routes, scratch);
  const outputs = scratch.tensor(routes, width);
  const args = { ...common, x, outputs, routed: tiled.expert, tiles: null };
  const { grid, threads } = threadEach(width / 4);

  const sendInputs: Step = (gpu, feed) => {
    if (feed.canShare) gpu.queue(copyBytes(host.inputs, op.x, 4 * op.tokens * width));
  };
  const takeAnswers: Step = async (gpu, feed) => {
    const count = await feed.answers();
    if (count === 0) return;
    const answers = { misses: host.misses, answers: host.outputs, outputs, width };
    gpu.queue({ kernel: "routing/take_answers", args: answers, grid: [count], threads: 256 });
  };
  return {
    afterRouting: [
      sendInputs,
      { kernel: "experts_short/round_rows", args: x, grid: [grid[0], op.tokens], threads },
    ],
    products: (tiles, count) =>
      (["up", "down"] as const).map((step) => ({
        kernel: `experts_short/experts_${step}_short`,
        args: { ...args, tiles },
        grid: [tiled[step].blocks, count],
        threads: 32 * tiling.warps[step],
        sharedBytes: tiled[step].sharedBytes,
      })),
    combining: [
      takeAnswers,
      { kernel: "routing/combine_short", args, grid: [op.tokens], threads: 256 },
    ],
  };
}

/** Other work may be queued between the two lists, and must leave `given` filled. */
export function routedExperts(op: Experts, given: Given, scratch: Arena, backend: CudaBackend) {
  const { tokens, bank } = op;
  const exact = given.short ? exactTiling(bank) : undefined;
  const tileRoutes = exact ? SHORT_TILE_ROUTES : LONG_TILE_ROUTES;
  const order = scratch.reserve(scheduleBytes(bank, tokens, tileRoutes));
  const common = { op, order, shared: given.shared };
  const arithmetic = exact
    ? exactly(common, exact, scratch, backend)
    : inBf16(common, given.x, scratch);

  const multiply: Step = async (gpu, feed) => {
    const batches = await feed.schedule(tileRoutes, exact !== undefined);
    gpu.queue({ target: order, source: backend.schedules.schedule.part(0, order.bytes) });
    for await (const { offset, count } of batches) {
      for (const product of arithmetic.products(offsetBy(order, offset), count)) gpu.queue(product);
    }
  };
  const route: Step[] = [
    {
      kernel: "routing/route_prefill",
      args: op,
      grid: [Math.ceil(tokens / MAX_WINDOW)],
      threads: 256,
    },
    ...arithmetic.afterRouting,
    { target: backend.schedules.routes, source: op.routes.part(0, 4 * tokens * op.used) },
    (_, feed) => feed.routed(),
  ];
  return { route, compute: [multiply, ...arithmetic.combining] };
}
