// Decides where every byte goes, before anything is loaded: first what cannot move, then prefill's
// scratch, then expert slots with all that is left.

import { cacheFootprint, type CacheShape } from "@moraine/expert-cache";
import { blockFormat } from "@moraine/gguf";
import { placementBytes, type PlacementMode } from "@moraine/hyper-connection";
import type { Backend } from "../backend/backend.ts";
import { cpuBackend } from "../backend/cpu.ts";
import { cudaBackend } from "../backend/cuda/gpu.ts";
import { EngineError } from "../errors.ts";
import type { Blueprint, StoredMatrix } from "../model/blueprint.ts";
import type { Description } from "../model/describe.ts";
import { regionBytes } from "../ops/memory.ts";
import type { RuntimeOptions } from "../options.ts";
import { Prefill } from "../sequence/prefill.ts";
import { Windows } from "../sequence/windows.ts";
import type { MemoryPlan, PlanEntry } from "./memory-plan.ts";
import type { Resources } from "./resources.ts";
import { gib, GIB, sum } from "./sizes.ts";
import { placeExperts, shareRoom, type PrefillChoice, type Shares } from "./slots.ts";

/** A chunk costs one sweep of the link; past the first of these, arithmetic takes longer. */
const CUDA_CHUNKS = [8192, 6144, 4096, 3072, 2048, 1024, 512, 256, 128, 64];
const CPU_CHUNKS = [256, 128, 64, 32];
/** RAM left for the process itself and for checkpoints. */
const RAM_MARGIN = 2 * GIB;

export interface Plan extends Pick<Shares, "prefill"> {
  readonly summary: MemoryPlan;
  readonly pairs?: PlacementMode;
  readonly cache?: CacheShape;
  readonly windowBytes: number;
}

const total = (entries: readonly PlanEntry[]): number => sum(entries.map(({ bytes }) => bytes));
const stored = (matrices: Iterable<StoredMatrix>): number =>
  sum([...matrices].map(({ data }) => regionBytes(data.bytes)));

function entries(sizes: Record<string, number>): PlanEntry[] {
  return Object.entries(sizes).flatMap(([name, bytes]) => (bytes > 0 ? [{ name, bytes }] : []));
}

function pairMode({ connections }: Blueprint, options: RuntimeOptions, onGpu: boolean) {
  const q8 = options.hcQ8 ?? onGpu;
  if (connections.length === 0 || !(onGpu || q8)) return undefined;
  return { q8, host: options.hcHost ?? (onGpu && q8) };
}

function prefillChoices(description: Description, backend: Backend, chunks: readonly number[]) {
  const sizer = new Prefill(description, backend);
  return chunks.map((most) => {
    const chunk = Math.min(most, description.blueprint.contextLength);
    let bytes: number;
    return (): PrefillChoice => ({ chunk, bytes: (bytes ??= sizer.scratchBytes(chunk)) });
  });
}

function tooLittleVram(needed: number, budget: number, blueprint: Blueprint, slots?: number) {
  return new EngineError(
    "no-memory",
    `the model needs ${gib(needed)} of VRAM and the budget is ${gib(budget)}; raise --vram-gib, ` +
      `or lower ${slots ? "--cache-slots or " : ""}--context (its keys and values take ` +
      `${gib(blueprint.cacheMemory.bytes)}, or half with --kv q8)`,
  );
}

function checkRam(needed: number, free: number, cached: boolean): void {
  if (needed <= free) return;
  const remedy = cached ? "--resident-budget-gib or --context" : "--context";
  const message = `the model needs ${gib(needed)} of RAM and ${gib(free)} is free; lower ${remedy}`;
  throw new EngineError("no-memory", message);
}

export function makePlan(
  description: Description,
  options: RuntimeOptions,
  { vram, ram }: Resources,
): Plan {
  const { blueprint } = description;
  const { banks, connections, dense } = blueprint;
  const cached = banks.length > 0 && (vram !== undefined || options.cacheSlots !== undefined);
  const backend = vram ? cudaBackend(banks) : cpuBackend();
  const windowBytes = new Windows(description, backend, cached).scratchBytes();
  const pairs = pairMode(blueprint, options, vram !== undefined);
  const pairBytes = pairs ? placementBytes(connections, pairs) : { device: 0, host: 0 };
  const vectorBytes = sum(blueprint.vectors.map(({ length }) => regionBytes(4 * length)));
  const fixed = entries({
    "CUDA context": vram?.context ?? 0,
    "dense weights": vectorBytes + (vram ? stored(dense) : 0),
    "hyper-connections": pairBytes.device,
    "recurrent state": blueprint.state.bytes,
    "keys and values": blueprint.cacheMemory.bytes,
    "decode scratch": windowBytes,
  });

  const notes: string[] = [];
  const room = (vram?.budget ?? Infinity) - total(fixed);
  const choices = prefillChoices(description, backend, vram ? CUDA_CHUNKS : CPU_CHUNKS);
  const sizes = banks.flatMap((bank) => Array<number>(bank.experts).fill(bank.blockBytes));
  let shares: Pick<Plan, "cache" | "prefill"> | undefined;
  if (cached) {
    const share = (mode: Pick<CacheShape, "mode">) =>
      shareRoom({ sizes, ...mode }, room, choices, options.cacheSlots);
    shares = placeExperts(share, options, Math.max(0, ram - RAM_MARGIN - pairBytes.host), notes);
  } else {
    const choice = choices.find((choose) => choose().bytes <= room)?.();
    shares = choice && { prefill: { ...choice, borrowed: false } };
  }
  if (!shares) {
    const slots = options.cacheSlots ?? 1;
    const slotBytes = cached ? cacheFootprint({ sizes, slots, mode: "mirror" }).deviceBytes : 0;
    const needed = total(fixed) + choices.at(-1)!().bytes + slotBytes;
    throw tooLittleVram(needed, vram!.budget, blueprint, options.cacheSlots);
  }
  if (pairs?.q8 && connections.some(({ down }) => blockFormat(down.type).weights === 1)) {
    notes.push(
      "Decoding reads the hyper-connections rounded to Q8_0; --no-hc-q8 keeps them exact.",
    );
  }

  const { cache, prefill } = shares;
  const { deviceBytes = 0, hostBytes = 0 } = cache ? cacheFootprint(cache) : {};
  const scratch = prefill.borrowed ? 0 : prefill.bytes;
  const onDevice = [
    ...fixed,
    ...entries({ "prefill scratch": scratch, "expert slots": deviceBytes }),
  ];
  const besides = entries({ "hyper-connection originals": pairBytes.host, experts: hostBytes });
  const summary: MemoryPlan = {
    device: vram ? "cuda" : "cpu",
    contextLength: blueprint.contextLength,
    expertMode: cache?.mode ?? "file",
    experts: sizes.length,
    slots: cache?.slots ?? 0,
    vram: vram ? onDevice : [],
    ram: vram ? besides : [...onDevice, ...besides],
    file: entries({
      "embedding tables": stored(blueprint.tables.map(({ matrix }) => matrix)),
      "dense weights": vram ? 0 : stored(dense),
      "hyper-connections": pairs ? 0 : stored(connections.flatMap(({ down, up }) => [down, up])),
      experts: !cache || cache.mode === "budget" ? sum(sizes) - deviceBytes - hostBytes : 0,
    }),
    notes,
  };
  checkRam(total(summary.ram), ram, cached);
  return { summary, pairs, cache, windowBytes, prefill };
}
