// Carries out a plan. Where pinning is capped, a driver may fail at other work after a refusal. So
// all VRAM and the kernels come first, then the little RAM that graphs need and the graphs, and the
// experts' RAM last.

import type { CudaDevice, HostDevice, Memory } from "@moraine/cuda-runtime";
import { type ExpertCache, openExpertCache } from "@moraine/expert-cache";
import { type Placement, placePairs } from "@moraine/hyper-connection";
import { addon, instructionSet } from "../backend/addon.ts";
import type { Executor } from "../backend/backend.ts";
import { copyRate } from "../backend/copy-rate.ts";
import { CudaBackend } from "../backend/cuda/backend.ts";
import { Gpu } from "../backend/cuda/gpu.ts";
import { onHost } from "../ops/memory.ts";
import type { LoadHooks, RuntimeOptions } from "../options.ts";
import { defaultThreads } from "../plan/machine.ts";
import type { Plan } from "../plan/planner.ts";
import type { Machine } from "../runtime/machine.ts";
import { PictureRows } from "../runtime/picture-rows.ts";
import { Prefill } from "../runtime/prefill.ts";
import { SequenceMemory } from "../runtime/sequence-memory.ts";
import { openSequences, type Sequences } from "../runtime/sequences.ts";
import { Speculator } from "../runtime/speculation.ts";
import { Windows } from "../runtime/windows.ts";
import { sum } from "../sizes.ts";
import { HandOff } from "../supply/hand-off.ts";
import { Rates } from "../supply/rates.ts";
import { RingLink } from "../supply/ring.ts";
import { Room } from "../supply/room.ts";
import { startTrace } from "../supply/routing-trace.ts";
import { Supply, type SupplyParts } from "../supply/supply.ts";
import { DeviceWeights } from "./device-weights.ts";
import { bindInPlace, expertSource, MappedFiles, pairsOf } from "./weights.ts";

/** Roughly what a multiprocessor does in prefill: products of a weight and a token, a microsecond. */
const PRODUCTS_PER_MICROSECOND = 5e5;

export interface Loading {
  readonly device: CudaDevice | HostDevice;
  readonly plan: Plan;
  readonly options: RuntimeOptions;
  readonly hooks: LoadHooks;
  /** What to undo when the model is disposed of, or fails to load. */
  readonly stack: AsyncDisposableStack;
}

export interface Assembly {
  readonly machine: Machine;
  readonly cache?: ExpertCache;
  readonly rates?: Rates;
  readonly sequences: Sequences;
  readonly windows: Windows;
  readonly prefill: Prefill;
  readonly speculator: Speculator;
}

/** Gives every address that a recording holds its memory, except in RAM. */
function allocateOnDevice({ device, plan }: Loading, files: MappedFiles) {
  const { passes } = plan;
  const { blueprint, encoder } = passes.description;
  bindInPlace(blueprint, files);
  // Mapped now, the projector is known to be the file that was described.
  if (encoder) files.bytesOf(encoder.stages[0].weights[0]);
  const matrices = device.kind === "cuda" ? [...blueprint.dense] : [];
  const weights = new DeviceWeights(blueprint.vectors, matrices, device, files);
  for (const arena of [passes.pairMemory, passes.control.device])
    arena.bind(device.allocate(arena.bytes));
  const windowScratch = device.allocate(passes.windowBytes);
  for (const { recorder } of passes.allWindows) recorder.scratch.bind(windowScratch);
  const room = device.allocate(plan.room.bytes);
  Room.bind(room, blueprint);
  return { weights, denseBytes: sum(matrices.map(({ data }) => data.bytes)), room };
}

/** The link is timed in the room, before the slots are filled. */
async function measureRates({ device, plan }: Loading, room: Memory): Promise<Rates> {
  const { control, description } = plan.passes;
  const { banks } = description.blueprint;
  const bytes = Math.min(control.host.bytes, room.bytes, 32 * 2 ** 20);
  const rate = await copyRate(device, room.slice(0, bytes), control.host.memory.slice(0, bytes), 1);
  return new Rates(rate / 1e6, sum(banks.map((bank) => bank.blockBytes)) / banks.length);
}

async function loadWeights(
  { device, plan, options, hooks, stack }: Loading,
  executor: Executor,
  files: MappedFiles,
  { weights, denseBytes, room }: ReturnType<typeof allocateOnDevice>,
): Promise<{ pairs?: Placement; cache?: ExpertCache }> {
  const [{ signal, log, onProgress }, { gpu }] = [hooks, executor];
  const { description, setup, pairMemory, control, tables } = plan.passes;
  const { blueprint } = description;
  const source = expertSource(blueprint, files);
  const expertBytes = plan.cache ? sum(Array.from(source.sizes)) : 0;
  let done = 0;
  const report = (bytes: number): void => onProgress?.(bytes, denseBytes + expertBytes);
  const advance = (bytes: number): void => {
    signal?.throwIfAborted();
    report((done += bytes));
  };
  await weights.upload({ executor, scratch: room, pin: control.host.memory.pinned, advance });

  const originals = { pairs: pairsOf(blueprint, files), memory: pairMemory.memory, signal, log };
  const pairs =
    setup.pairs &&
    (await (gpu
      ? placePairs({ ...setup.pairs, ...originals, device: gpu.device, quantize: gpu.quantize })
      : placePairs({ ...setup.pairs, ...originals, device })));
  stack.defer(() => pairs?.close());

  const cache =
    plan.cache &&
    (await openExpertCache({
      ...plan.cache,
      device,
      source,
      slotMemory: room.slice(plan.room.slotsAt, plan.room.slotBytes),
      deviceTable: tables.deviceTable.memory,
      rotate: options.exchangeRotate,
      duplex: options.exchangeDuplex,
      signal,
      log,
      onProgress: (bytes, total) => report(denseBytes + Math.round((bytes / total) * expertBytes)),
    }));
  stack.defer(() => cache?.close());
  tables.hostTable.address = cache?.hostTable.hostAddress ?? 0;
  return { pairs, cache };
}

/** What a GPU needs to stream experts in, and to hand others to the CPU. */
async function connect(
  { device, plan }: Loading,
  { pool, gpu }: Executor,
  { cache, rates, link }: { cache?: ExpertCache; rates?: Rates; link?: RingLink },
): Promise<Pick<SupplyParts, "ring" | "handOff">> {
  const { backend, tables } = plan.passes;
  if (!(backend instanceof CudaBackend && gpu && cache && rates && link)) return {};
  const overflow = await device.allocateHost(plan.overflowBytes);
  const handOff = new HandOff(pool, backend.handOff, rates, backend.banks, {
    hostTable: tables.hostTable,
    copyFunction: { address: device.copyFunction },
    spares: onHost(tables.spareBuffers),
    overflow: { address: overflow.hostAddress },
    pools: tables.poolSizes.length,
  });
  await handOff.reset(gpu.stream);
  const ring = { cache, rates, link, stream: gpu.stream, buffers: backend.schedules };
  if (!plan.canMiss) return { ring };
  return { handOff, ring: { ...ring, handOff: backend.handOff.isPinned ? handOff : undefined } };
}

/** Whether a sweep of the experts that have no slot takes longer than the arithmetic of a chunk. */
function sweepLimit(
  { passes, cache, room }: Plan,
  rates: Rates | undefined,
): (chunk: number) => boolean {
  const { banks, dense } = passes.description.blueprint;
  const { card } = passes.setup;
  const weightsOf = ({ rows, columns }: { rows: number; columns: number }) => rows * columns;
  const active =
    sum([...dense].map(weightsOf)) + sum(banks.map((b) => 3 * b.used * weightsOf(b.up.matrix)));
  const absent =
    sum(banks.map((b) => b.experts * b.blockBytes)) - room.slotBytes + room.scratchBytes / 2;
  const onDisk = Math.max(0, absent - (cache?.budgetBytes ?? Infinity));
  return (chunk) => {
    if (!card || !rates) return false;
    const sweep = absent * rates.link.microseconds + onDisk * rates.disk.microseconds;
    return sweep > (chunk * active) / (card.multiprocessors * PRODUCTS_PER_MICROSECOND);
  };
}

export async function assemble(loading: Loading): Promise<Assembly> {
  const { device, plan, options, hooks, stack } = loading;
  const { passes } = plan;
  const { description, control, tables } = passes;
  const trace = options.routingTrace ? startTrace(options.routingTrace) : undefined;
  const files = new MappedFiles(device, plan.direct);
  const memory = allocateOnDevice(loading, files);
  const gpu = device.kind === "cuda" ? new Gpu(device) : undefined;
  const link = gpu && new RingLink(gpu.device);
  const stream = gpu?.stream ?? device.createStream();
  const pool = new (addon().Pool)(options.threads ?? defaultThreads(!!gpu), instructionSet());
  stack.defer(() => pool.close());
  const executor = { stream, pool, gpu };

  control.host.bind(await device.allocateHost(control.host.bytes, { pin: true }));
  const isPinned = control.host.memory.pinned;
  if (gpu && !isPinned) hooks.log?.("The system pins no RAM for the GPU, so this will be slow.");
  const programs = new Map(passes.allWindows.map((one) => [one, one.recorder.finish(executor)]));
  const rates = gpu && plan.cache && (await measureRates(loading, memory.room));

  const { pairs, cache } = await loadWeights(loading, executor, files, memory);
  // The pool and the stream may be reading what is freed above.
  stack.defer(() => stream.synchronize().finally(() => pool.close()));
  const ends = await connect(loading, executor, { cache, rates, link });
  const supply = new Supply({ executor, tables, cache, ...ends, isPinned, trace });
  const machine: Machine = {
    ...executor,
    device,
    passes,
    pairs,
    supply,
    room: new Room(memory.room, plan.room, description.blueprint, supply),
    copyFunction: plan.direct ? device.copyFunction : undefined,
    withFiles: files.during,
  };

  const windows = new Windows(machine, programs);
  const prefill = new Prefill(
    machine,
    plan.shapes,
    sweepLimit(plan, plan.canMiss ? rates : undefined),
  );
  const mode = options.draft === "on" || options.draft === "off" ? options.draft : "auto";
  const speculator = new Speculator(windows, mode, description.model.draft !== undefined);
  const saving = new SequenceMemory(machine, gpu !== undefined && isPinned);
  const parts = { description, machine, memory: saving, windows, prefill, speculator };
  const pictureRows =
    passes.pictures &&
    new PictureRows(
      machine,
      passes.pictures,
      prefill,
      (stored) => files.bytesOf(stored),
      plan.summary.imageMaxTokens,
    );
  const sequences = openSequences({ ...parts, pictureRows }, plan.summary.parallel);
  return { machine, cache, rates, sequences, windows, prefill, speculator };
}
