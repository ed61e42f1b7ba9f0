// Carries out a plan: loads the weights, opens the cache, and puts the sequence together.

import { availableParallelism } from "node:os";
import type { CudaDevice, HostDevice } from "@moraine/cuda-runtime";
import { openExpertCache } from "@moraine/expert-cache";
import { placePairs } from "@moraine/hyper-connection";
import { addon, type Pool } from "../backend/addon.ts";
import type { Backend } from "../backend/backend.ts";
import { cpuBackend } from "../backend/cpu.ts";
import { cudaBackend, Gpu } from "../backend/cuda/gpu.ts";
import { startTrace } from "../experts/routing-trace.ts";
import type { Description } from "../model/describe.ts";
import { MAX_ROUTES } from "../ops/operations.ts";
import type { LoadHooks, RuntimeOptions } from "../options.ts";
import type { Plan } from "../plan/planner.ts";
import { sum } from "../plan/sizes.ts";
import type { Sequence } from "../sequence/contract.ts";
import type { Machine } from "../sequence/machine.ts";
import { Prefill } from "../sequence/prefill.ts";
import { Sequences } from "../sequence/sequences.ts";
import { Speculator } from "../sequence/speculation.ts";
import { Windows } from "../sequence/windows.ts";
import { bindInPlace, expertSource, MappedFiles, pairsOf, uploadWeights } from "./weights.ts";

export interface Job {
  readonly device: CudaDevice | HostDevice;
  readonly description: Description;
  readonly plan: Plan;
  readonly options: RuntimeOptions;
  readonly hooks: LoadHooks;
  /** Registers something to undo when the model is disposed of, or fails to load. */
  readonly defer: (undo: () => void | Promise<void>) => void;
}

export interface Assembly {
  readonly machine: Machine;
  readonly gpu?: Gpu;
  readonly sequences: Sequences;
  readonly sequence: Sequence;
  readonly windows: Windows;
  readonly prefill: Prefill;
  readonly speculator: Speculator;
}

/** Beside a GPU, one core launches the windows and waits for them, and one is left to the system. */
function defaultThreads(onGpu: boolean): number {
  return Math.max(1, availableParallelism() - (onGpu ? 2 : 0));
}

async function openBackend({ device, description, plan }: Job, pool: Pool) {
  if (device.kind === "host") {
    const stream = device.createStream();
    return { stream, backend: cpuBackend({ stream, pool }) };
  }
  const [{ banks }, width] = [description.blueprint, description.model.head.columns];
  const gpu = await Gpu.open(device, pool, { width, banks, chunk: plan.prefill.chunk });
  const backend: Backend = cudaBackend(banks, gpu);
  return { stream: gpu.stream, backend, gpu };
}

async function loadWeights(job: Job, stream: Machine["stream"], gpu?: Gpu) {
  const { device, description, plan, options, defer } = job;
  const { signal, log, onProgress } = job.hooks;
  const { blueprint } = description;
  const files = new MappedFiles(device);
  bindInPlace(blueprint, files);

  const matrices = gpu ? [...blueprint.dense] : [];
  const denseBytes = sum(matrices.map(({ data }) => data.bytes));
  const source = expertSource(blueprint, files);
  const expertBytes = plan.cache ? sum(Array.from(source.sizes)) : 0;
  let done = 0;
  const report = (bytes: number): void => onProgress?.(bytes, denseBytes + expertBytes);
  const advance = (bytes: number): void => {
    signal?.throwIfAborted();
    report((done += bytes));
  };
  await uploadWeights(blueprint.vectors, matrices, { device, stream, files, advance });

  // Before the slots fill the budget, since making the Q8_0 copy borrows VRAM.
  const originals = { ...plan.pairs!, pairs: pairsOf(blueprint, files), signal, log };
  const pairs =
    plan.pairs &&
    (await (gpu
      ? placePairs({ ...originals, device: gpu.device, quantize: gpu.quantize })
      : placePairs({ ...originals, device })));
  defer(() => pairs?.close());

  const cache =
    plan.cache &&
    (await openExpertCache({
      ...plan.cache,
      device,
      source,
      rotate: options.exchangeRotate,
      duplex: options.exchangeDuplex,
      signal,
      log,
      onProgress: (bytes, total) => report(denseBytes + Math.round((bytes / total) * expertBytes)),
    }));
  defer(() => cache?.close());
  const canMiss = plan.summary.slots < plan.summary.experts || plan.prefill.borrowed;
  if (cache) await gpu?.attach({ cache, source }, canMiss);
  return { pairs, cache };
}

export async function assemble(job: Job): Promise<Assembly> {
  const { device, description, plan, options, defer } = job;
  const { blueprint, model } = description;
  const trace = options.routingTrace ? startTrace(options.routingTrace) : undefined;
  const threads = options.threads ?? defaultThreads(device.kind === "cuda");
  const pool = new (addon().Pool)(threads, addon().instructionSets[0]);
  defer(() => pool.close());
  const { stream, backend, gpu } = await openBackend(job, pool);
  const windows = new Windows(description, backend, plan.cache !== undefined);
  const prefill = new Prefill(description, backend);
  // These cannot do without pinned RAM. The weights can, and may take all that there is.
  await windows.pin(device);
  await prefill.pin(device, plan.prefill.chunk);

  const machine: Machine = { device, stream, pool, ...(await loadWeights(job, stream, gpu)) };
  defer(() => stream.synchronize());
  for (const arena of [blueprint.state, blueprint.cacheMemory]) {
    arena.bind(device.allocate(arena.bytes));
  }

  windows.open(machine, device.allocate(plan.windowBytes), {
    cache: machine.cache,
    // The CPU has no link to balance; it takes every other miss into a slot.
    fetchCounts:
      gpu?.misses.fetchCounts ??
      new Uint8Array(MAX_ROUTES + 1).map((_, misses) => (misses + 1) >> 1),
    trace,
  });
  const memory = plan.prefill.borrowed ? undefined : device.allocate(plan.prefill.bytes);
  prefill.open(machine, { ...plan.prefill, memory });

  const mode = options.draft === "on" || options.draft === "off" ? options.draft : "auto";
  const speculator = new Speculator(windows, mode, model.draft !== undefined);
  const sequences = new Sequences({ description, machine, windows, prefill, speculator });
  return { machine, gpu, sequences, sequence: sequences.all[0], windows, prefill, speculator };
}
