// Decides where every byte goes, before anything is loaded: first what cannot move, then prefill's
// scratch, then expert slots with all that is left.

import { cacheFootprint, type CacheShape } from "@moraine/expert-cache";
import { placementBytes, type PlacementMode } from "@moraine/hyper-connection";
import { cpuBackend } from "../backend/cpu.ts";
import { cudaBackend } from "../backend/cuda/gpu.ts";
import { EngineError } from "../errors.ts";
import type { Blueprint } from "../model/blueprint.ts";
import type { Description } from "../model/describe.ts";
import { alignUp } from "../ops/memory.ts";
import type { RuntimeOptions } from "../options.ts";
import { Prefill } from "../sequence/prefill.ts";
import { Windows } from "../sequence/windows.ts";
import type { MemoryPlan, PlanEntry } from "./memory-plan.ts";

export const MIB = 2 ** 20;
export const GIB = 2 ** 30;

/** A chunk costs one sweep of the link; past the first of these, arithmetic takes longer. */
const CUDA_CHUNKS = [8192, 6144, 4096, 3072, 2048, 1024, 512, 256, 128, 64];
const CPU_CHUNKS = [256, 128, 64, 32];
/** The part of the slots that prefill may borrow. Without a mirror, a loan needs RAM as well. */
const LENDABLE = { mirror: 0.6, resident: 0.25, budget: 0.25 };
/** RAM left for the process itself and for checkpoints. */
const RAM_MARGIN = 2 * GIB;

/** What the machine offers. `vram` is absent for the CPU. */
export interface Resources {
  readonly vram?: { readonly budget: number; readonly context: number };
  readonly ram: number;
}

export interface Plan {
  readonly summary: MemoryPlan;
  readonly pairs?: PlacementMode;
  readonly cache?: CacheShape;
  readonly windowBytes: number;
  readonly prefill: PrefillChoice & { readonly borrowed: boolean };
}

interface PrefillChoice {
  readonly chunk: number;
  readonly bytes: number;
}

const total = (entries: readonly { bytes: number }[]): number =>
  entries.reduce((sum, { bytes }) => sum + bytes, 0);
const gib = (bytes: number): string => `${(bytes / GIB).toFixed(2)} GiB`;
const stored = (matrices: Iterable<{ data: { bytes: number } }>): number =>
  total([...matrices].map(({ data }) => ({ bytes: alignUp(data.bytes, 256) })));

function pairMode({ connections }: Blueprint, options: RuntimeOptions, onGpu: boolean) {
  const q8 = options.hcQ8 ?? onGpu;
  if (connections.length === 0 || !(onGpu || q8)) return undefined;
  return { q8, host: options.hcHost ?? (onGpu && q8) };
}

/** Shares out VRAM between slots and prefill, for one mode. Undefined if `room` is too small. */
function shareRoom(
  shape: Omit<CacheShape, "slots">,
  room: number,
  choices: readonly (() => PrefillChoice)[],
  askedSlots: number | undefined,
): { cache: CacheShape; prefill: Plan["prefill"] } | undefined {
  const slotBytes = (slots: number) => cacheFootprint({ ...shape, slots }).deviceBytes;
  const slotsIn = (bytes: number): number => {
    if (askedSlots !== undefined) return Math.min(askedSlots, shape.sizes.length);
    let [fits, tooMany] = [1, shape.sizes.length + 1];
    while (tooMany - fits > 1) {
      const middle = (fits + tooMany) >> 1;
      if (slotBytes(middle) <= bytes) fits = middle;
      else tooMany = middle;
    }
    return fits;
  };
  let slots = slotsIn(room);
  const left = room - slotBytes(slots);
  if (left < 0) return undefined;
  for (const choose of choices) {
    const choice = choose();
    const lendable = choice.bytes <= LENDABLE[shape.mode] * slotBytes(slots);
    // The CPU has no budget to save, and borrows so that loans are exercised there too.
    if (choice.bytes <= left && !(lendable && room === Infinity)) {
      return { cache: { ...shape, slots }, prefill: { ...choice, borrowed: false } };
    }
    if (lendable) {
      const cache = { ...shape, slots, maxLoanBytes: choice.bytes };
      return { cache, prefill: { ...choice, borrowed: true } };
    }
  }
  const smallest = choices.at(-1)!();
  slots = slotsIn(room - smallest.bytes);
  if (slotBytes(slots) + smallest.bytes > room) return undefined;
  return { cache: { ...shape, slots }, prefill: { ...smallest, borrowed: false } };
}

/** The mode that was asked for, or else the first whose experts fit in `ram`. */
function placeExperts(
  share: (mode: Pick<CacheShape, "mode" | "budgetBytes">) => ReturnType<typeof shareRoom>,
  options: RuntimeOptions,
  ram: number,
  notes: string[],
): ReturnType<typeof shareRoom> {
  const ramOf = (shares: ReturnType<typeof shareRoom>): number =>
    shares ? cacheFootprint(shares.cache).hostBytes : 0;
  if (options.residentBudgetGib !== undefined) {
    return share({ mode: "budget", budgetBytes: options.residentBudgetGib * GIB });
  }
  const resident = share({ mode: "resident" });
  if (options.residentExperts) return resident;
  const mirror = share({ mode: "mirror" });
  // With a slot for every expert and no loans, nothing is ever evicted, so no copy is needed.
  if (mirror && mirror.cache.slots === mirror.cache.sizes.length && !mirror.prefill.borrowed) {
    return resident;
  }
  if (ramOf(mirror) <= ram) return mirror;
  const shortage = `All experts need ${gib(ramOf(mirror))} of RAM and ${gib(ram)} can be spared`;
  if (ramOf(resident) <= ram) {
    notes.push(`${shortage}, so RAM holds only those that are not in VRAM.`);
    return resident;
  }
  notes.push(`${shortage}, so some are read from the file as they are needed.`);
  return share({ mode: "budget", budgetBytes: ram });
}

export function makePlan(
  description: Description,
  options: RuntimeOptions,
  { vram, ram }: Resources,
): Plan {
  const { blueprint } = description;
  const { banks, connections, contextLength } = blueprint;
  const cached = banks.length > 0 && (vram !== undefined || options.cacheSlots !== undefined);
  const backend = vram ? cudaBackend(banks) : cpuBackend();
  const windowBytes = new Windows(description, backend, cached).scratchBytes();
  const sizer = new Prefill(description, backend);
  const choices = (vram ? CUDA_CHUNKS : CPU_CHUNKS).map((most) => {
    const chunk = Math.min(most, contextLength);
    let bytes: number;
    return (): PrefillChoice => ({ chunk, bytes: (bytes ??= sizer.scratchBytes(chunk)) });
  });

  const pairs = pairMode(blueprint, options, vram !== undefined);
  const pairBytes = pairs ? placementBytes(connections, pairs) : { device: 0, host: 0 };
  const vectors = total(
    blueprint.vectors.map(({ length }) => ({ bytes: alignUp(4 * length, 256) })),
  );
  const onDevice: PlanEntry[] = [
    { name: "CUDA context", bytes: vram?.context ?? 0 },
    { name: "dense weights", bytes: vectors + (vram ? stored(blueprint.dense) : 0) },
    { name: "hyper-connections", bytes: pairBytes.device },
    { name: "recurrent state", bytes: blueprint.state.bytes },
    { name: "keys and values", bytes: blueprint.cacheMemory.bytes },
    { name: "decode scratch", bytes: windowBytes },
  ];
  const room = (vram?.budget ?? Infinity) - total(onDevice);

  const notes: string[] = [];
  const sizes = banks.flatMap((bank) => Array<number>(bank.experts).fill(bank.blockBytes));
  let shares: Pick<Plan, "cache" | "prefill"> | undefined;
  if (cached) {
    const spareRam = Math.max(0, ram - RAM_MARGIN - pairBytes.host);
    const share = (mode: Pick<CacheShape, "mode">) =>
      shareRoom({ sizes, ...mode }, room, choices, options.cacheSlots);
    shares = placeExperts(share, options, spareRam, notes);
  } else {
    const choice = choices.find((choose) => choose().bytes <= room)?.();
    shares = choice && { prefill: { ...choice, borrowed: false } };
  }
  if (!shares) {
    const slots = options.cacheSlots ?? 1;
    const slotBytes = cached ? cacheFootprint({ sizes, slots, mode: "mirror" }).deviceBytes : 0;
    throw new EngineError(
      "no-memory",
      `the model needs ${gib(total(onDevice) + choices.at(-1)!().bytes + slotBytes)} of VRAM and ` +
        `the budget is ${gib(vram!.budget)}; raise --vram-gib, or lower ` +
        `${options.cacheSlots ? "--cache-slots or " : ""}--context (its keys and values take ` +
        `${gib(blueprint.cacheMemory.bytes)}, or half with --kv q8)`,
    );
  }

  const { cache, prefill } = shares;
  const footprint = cache ? cacheFootprint(cache) : { deviceBytes: 0, hostBytes: 0 };
  onDevice.push(
    { name: "prefill scratch", bytes: prefill.borrowed ? 0 : prefill.bytes },
    { name: "expert slots", bytes: footprint.deviceBytes },
  );
  const inRam: PlanEntry[] = [
    ...(vram ? [] : onDevice),
    { name: "hyper-connection originals", bytes: pairBytes.host },
    { name: "experts", bytes: footprint.hostBytes },
  ];
  if (total(inRam) > ram) {
    const remedy = cache ? "--resident-budget-gib or --context" : "--context";
    const message = `the model needs ${gib(total(inRam))} of RAM and ${gib(ram)} is free; lower ${remedy}`;
    throw new EngineError("no-memory", message);
  }
  const expertBytes = sizes.reduce((sum, bytes) => sum + bytes, 0);
  const kept = cache?.mode === "budget" ? footprint.deviceBytes + footprint.hostBytes : expertBytes;
  const inFile: PlanEntry[] = [
    { name: "embedding tables", bytes: stored(blueprint.tables.map(({ matrix }) => matrix)) },
    { name: "dense weights", bytes: vram ? 0 : stored(blueprint.dense) },
    {
      name: "hyper-connections",
      bytes: pairs ? 0 : stored(connections.flatMap((c) => [c.down, c.up])),
    },
    { name: "experts", bytes: cache ? expertBytes - kept : expertBytes },
  ];
  if (pairs?.q8 && connections.some(({ down }) => ["F32", "F16", "BF16"].includes(down.type))) {
    notes.push(
      "Decoding reads the hyper-connections rounded to Q8_0; --no-hc-q8 keeps them exact.",
    );
  }

  const used = (entries: PlanEntry[]) => entries.filter(({ bytes }) => bytes > 0);
  const summary: MemoryPlan = {
    device: vram ? "cuda" : "cpu",
    contextLength,
    expertMode: cache?.mode ?? "file",
    experts: sizes.length,
    slots: cache?.slots ?? 0,
    vram: vram ? used(onDevice) : [],
    ram: used(inRam),
    file: used(inFile),
    notes,
  };
  return { summary, pairs, cache, windowBytes, prefill };
}
