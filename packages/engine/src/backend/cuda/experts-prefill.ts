// The routed experts of a prefill chunk: experts_prefill.cu in a long prompt, experts_short.cu in a
// short one. Between routing and computing, the host sorts the routes and brings the experts.

import { offsetBy, type Arena, type Pointer } from "../../ops/memory.ts";
import { MAX_WINDOW, type ExpertBank, type Operations } from "../../ops/operations.ts";
import { withRoundedCopy } from "./activations.ts";
import { LONG_TILE_ROUTES, scheduleBytes, SHORT_TILE_ROUTES } from "./expert-schedule.ts";
import { tileExpert, tileStep, warpsFor, type Tiling } from "./expert-tiling.ts";
import type { Gpu, Step } from "./gpu.ts";
import { threadEach, type KernelCall } from "./kernels.ts";
import { isFloat, SHARED_BYTES } from "./tiling.ts";
import { copyBytes } from "./transfers.ts";

type Experts = Operations["Experts"];

interface Given {
  /** In BF16. */
  readonly x: Pointer;
  /** The shared expert's output. */
  readonly shared: Pointer | null;
  readonly short: boolean;
}

/** What one arithmetic adds to the steps that both have. */
interface Arithmetic {
  readonly struct: string;
  readonly args: object;
  /** The two launches over a batch. Their grid's second side counts its tiles. */
  readonly products: readonly Omit<KernelCall, "struct" | "args">[];
  readonly combine: KernelCall["kernel"];
  readonly afterRouting: readonly Step[];
  readonly beforeCombining: readonly Step[];
}

function inBf16(op: Experts, x: Pointer, scratch: Arena): Arithmetic {
  const [routes, hiddenWidth] = [op.tokens * op.used, op.bank.up.matrix.rows];
  const hidden = scratch.reserve(2 * routes * hiddenWidth);
  const outputs = scratch.reserve(2 * routes * op.x.width);
  const shape = { threads: 128, sharedBytes: 64 * 1024 };
  return {
    struct: "ExpertsPrefillLaunch",
    args: { x, hidden, outputs },
    products: [
      {
        kernel: "experts_prefill/experts_up_prefill",
        grid: [Math.ceil(hiddenWidth / 64)],
        ...shape,
      },
      {
        kernel: "experts_prefill/experts_down_prefill",
        grid: [Math.ceil(op.x.width / 128)],
        ...shape,
      },
    ],
    combine: "routing/combine_prefill",
    afterRouting: [],
    beforeCombining: [],
  };
}

/** Undefined for floats, which tensor cores multiply far faster, and for rows that are too long. */
function exactTiling(bank: ExpertBank): Tiling | undefined {
  const tiling = { warps: warpsFor(bank), tokens: SHORT_TILE_ROUTES, exact: true };
  const steps = [tileStep(bank, "up", tiling), tileStep(bank, "down", tiling)];
  if (steps.some(({ sharedBytes }) => sharedBytes > SHARED_BYTES)) return undefined;
  return [bank.gate, bank.up, bank.down].some(({ matrix }) => isFloat(matrix)) ? undefined : tiling;
}

function exactly(op: Experts, tiling: Tiling, scratch: Arena): Arithmetic {
  const [routes, { width }] = [op.tokens * op.used, op.x];
  const x = withRoundedCopy(op.x, scratch);
  const tiled = tileExpert(op.bank, tiling, routes, scratch);
  const outputs = scratch.tensor(routes, width);
  const { grid, threads } = threadEach(width / 4);
  const rounding = { struct: "Activations", args: x, grid: [grid[0], op.tokens], threads } as const;

  const sendInputs = ({ cpuShare, kernels, stream }: Gpu): void => {
    if (!cpuShare) return;
    kernels.launch(stream, copyBytes(cpuShare.buffers.inputs, op.x, 4 * op.tokens * width));
  };
  const takeAnswers = ({ cpuShare, kernels, stream }: Gpu): void => {
    if (!cpuShare?.answers) return;
    const launch = { struct: "AnswersArgs", args: { ...cpuShare.buffers, outputs, width } };
    kernels.launch(stream, {
      kernel: "experts_short/await_answers",
      ...launch,
      grid: [1],
      threads: 1,
    });
    const grid = [cpuShare.answers] as const;
    kernels.launch(stream, { kernel: "experts_short/take_answers", ...launch, grid, threads: 256 });
  };
  return {
    struct: "ExpertsShortLaunch",
    args: { x, outputs, routed: tiled.expert },
    products: (["up", "down"] as const).map((step) => ({
      kernel: `experts_short/experts_${step}_short`,
      grid: [tiled[step].blocks],
      threads: 32 * tiling.warps[step],
      sharedBytes: tiled[step].sharedBytes,
    })),
    combine: "routing/combine_short",
    afterRouting: [sendInputs, { kernel: "experts_short/round_rows", ...rounding }],
    beforeCombining: [takeAnswers],
  };
}

/** Other work may be queued between the two lists, and must leave `given` filled. */
export function routedExperts(op: Experts, given: Given, scratch: Arena) {
  const { tokens, bank } = op;
  const exact = given.short ? exactTiling(bank) : undefined;
  const arithmetic = exact ? exactly(op, exact, scratch) : inBf16(op, given.x, scratch);
  const tileRoutes = exact ? SHORT_TILE_ROUTES : LONG_TILE_ROUTES;
  const schedule = scratch.reserve(scheduleBytes(bank, tokens, tileRoutes));
  const over = (tiles: Pointer | null) => ({
    struct: arithmetic.struct,
    args: { op, ...arithmetic.args, order: schedule, tiles, shared: given.shared },
  });

  const multiply = async ({ experts, cpuShare, kernels, stream }: Gpu): Promise<void> => {
    const batches = await experts!.schedule(bank, tileRoutes, exact && cpuShare);
    kernels.launch(stream, copyBytes(schedule, experts!.buffers.schedule, schedule.bytes));
    for (const { offset, count } of batches) {
      const batch = over(offsetBy(schedule, offset));
      for (const product of arithmetic.products) {
        kernels.launch(stream, { ...product, ...batch, grid: [product.grid[0], count] });
      }
    }
  };
  const routing = { grid: [Math.ceil(tokens / MAX_WINDOW)], threads: 256 } as const;
  const route: Step[] = [
    { kernel: "routing/route_prefill", struct: "ExpertsArgs", args: op, ...routing },
    ...arithmetic.afterRouting,
    ({ experts, kernels, stream }) => {
      kernels.launch(stream, copyBytes(experts!.buffers.routes, op.routes, 4 * tokens * op.used));
      experts!.routed();
    },
  ];
  const combine = {
    kernel: arithmetic.combine,
    ...over(null),
    grid: [tokens],
    threads: 256,
  } as const;
  return { route, compute: [multiply, ...arithmetic.beforeCombining, combine] };
}
