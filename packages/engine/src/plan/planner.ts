// Decides where every byte goes, before anything is loaded: first what cannot move, then the room
// that the expert slots share with the conversations and with prefill.

import { cacheFootprint } from "@moraine/expert-cache";
import { placementBytes, type PlacementMode } from "@moraine/hyper-connection";
import { deviceBytes } from "../backend/cuda/packing.ts";
import { EngineError } from "../errors.ts";
import type { MemoryPlan, PlanEntry } from "../memory-plan.ts";
import type { Blueprint, StoredMatrix } from "../model/blueprint.ts";
import type { Description } from "../model/describe.ts";
import { regionBytes } from "../ops/memory.ts";
import { MAX_WINDOW } from "../ops/native.gen.ts";
import type { RuntimeOptions } from "../options.ts";
import { Passes } from "../passes/passes.ts";
import { PrefillShapes } from "../passes/prefill-shapes.ts";
import { gib, GIB, MIB, sum } from "../sizes.ts";
import { describeLimits } from "./limits.ts";
import { fittingPictureTokens, wantedPictureTokens } from "./pictures.ts";
import type { Resources } from "./resources.ts";
import { type Demand, leastRoom, placeExperts, shareRoom, type Shares } from "./slots.ts";

/** Node, the tokenizer and the requests; and beside a GPU the driver. */
const PROCESS_BYTES = { cpu: 512 * MIB, cuda: 1280 * MIB };
/** The page cache that the rows of tables get, where they are read through the file's mapping. */
const MOST_TABLE_PAGES = GIB;
/** By default, the part of the room that a full context may take, and of the rest the states'. */
const CONTEXT_SHARE = { cpu: 0.25, cuda: 0.6 };
const STATE_SHARE = 0.4;
/** The default context is halved until it fits, but not below this. */
const SHORTEST_DEFAULT_CONTEXT = 32_768;

export interface Plan extends Shares {
  readonly summary: MemoryPlan;
  readonly passes: Passes;
  readonly shapes: PrefillShapes;
  /** Room for one request's experts, for when the cache has no spare buffer to read them into. */
  readonly overflowBytes: number;
  /** Whether the files are read past the page cache. */
  readonly direct: boolean;
}

const total = (entries: readonly PlanEntry[]): number => sum(entries.map(({ bytes }) => bytes));
const stored = (matrices: Iterable<StoredMatrix>): number =>
  sum([...matrices].map(({ data }) => regionBytes(data.bytes)));

function entries(sizes: Record<string, number>): PlanEntry[] {
  return Object.entries(sizes).flatMap(([name, bytes]) => (bytes > 0 ? [{ name, bytes }] : []));
}

function pairMode({ connections }: Blueprint, options: RuntimeOptions, onGpu: boolean) {
  const { hcQ8: q8 = false, hcHost: host = onGpu && q8 } = options;
  return connections.length > 0 && (onGpu || q8) ? { q8, host } : undefined;
}

/** The device memory that no context changes. */
function weightEntries(
  blueprint: Blueprint,
  pairs: PlacementMode | undefined,
  { vram }: Resources,
) {
  const vectorBytes = sum(blueprint.vectors.map(({ length }) => regionBytes(4 * length)));
  return entries({
    "CUDA context": vram?.context ?? 0,
    "dense weights":
      vectorBytes +
      (vram ? sum([...blueprint.dense].map((matrix) => regionBytes(deviceBytes(matrix)))) : 0),
    "hyper-connections": pairs ? placementBytes(blueprint.connections, pairs).device : 0,
  });
}

/** The model's own context, as far as it leaves room for the experts. */
export function defaultContext(
  { blueprint }: Description,
  options: RuntimeOptions,
  resources: Resources,
): number {
  const { vram, ram } = resources;
  const weights = total(weightEntries(blueprint, pairMode(blueprint, options, !!vram), resources));
  // In resident mode, every slot that a context may take costs RAM from the start.
  const most = options.residentExperts
    ? 0
    : ((vram?.budget ?? ram) - weights) * CONTEXT_SHARE[vram ? "cuda" : "cpu"];
  let context = blueprint.contextLength;
  while (context > SHORTEST_DEFAULT_CONTEXT && blueprint.keyBytes(context) > most) {
    context = Math.max(SHORTEST_DEFAULT_CONTEXT, 2 ** (Math.ceil(Math.log2(context)) - 1));
  }
  return context;
}

function defaultParallel({ stateBytes }: Blueprint, bytes: number): number {
  const fitting = stateBytes > 0 ? Math.floor((STATE_SHARE * bytes) / stateBytes) : Infinity;
  return Math.max(1, Math.min(MAX_WINDOW, fitting));
}

function tooLittleVram(needed: number, budget: number, keyBytes: number, options: RuntimeOptions) {
  const flags = [options.cacheSlots && "--cache-slots or ", options.parallel && "--parallel or "];
  return new EngineError(
    "no-memory",
    `the model needs ${gib(needed)} of VRAM and the budget is ${gib(budget)}; raise --vram-gib, ` +
      `or lower ${flags.filter(Boolean).join("")}--context (its keys and values take ` +
      `${gib(keyBytes)}, or half with --kv q8)`,
  );
}

function tooLittleRam(needed: number, limit: number, cached: boolean, { ramGib }: RuntimeOptions) {
  const flags = `${cached ? "--resident-budget-gib or " : ""}--context or --prompt-cache-gib`;
  const offer = ramGib
    ? `the limit is ${gib(limit)}; raise --ram-gib, or`
    : `${gib(limit)} can be spared;`;
  return new EngineError(
    "no-memory",
    `the model needs ${gib(needed)} of RAM and ${offer} lower ${flags}`,
  );
}

export function makePlan(
  description: Description,
  options: RuntimeOptions,
  resources: Resources,
): Plan {
  const { blueprint } = description;
  const { banks, connections, dense, stateBytes } = blueprint;
  const { vram, ram } = resources;
  const device = vram ? "cuda" : "cpu";
  const cached = banks.length > 0 && (vram !== undefined || options.cacheSlots !== undefined);
  const pairs = pairMode(blueprint, options, vram !== undefined);
  const passes = new Passes(description, { card: vram?.card, pairs, cached });
  const shapes = new PrefillShapes(passes);

  const fixed = [
    ...weightEntries(blueprint, pairs, resources),
    { name: "decode scratch", bytes: passes.windowBytes + passes.control.device.bytes },
  ];
  const available = (vram?.budget ?? Infinity) - total(fixed);
  const keyBytes = blueprint.keyBytes();
  const parallel =
    options.parallel ?? defaultParallel(blueprint, (vram ? available : ram / 4) - keyBytes);
  const expertSizes = banks.flatMap((bank) => Array<number>(bank.experts).fill(bank.blockBytes));
  const sizes = cached ? expertSizes : [];
  const { pictures } = passes;
  const pictureTokens = wantedPictureTokens(options, device);
  const demand: Demand = {
    sizes,
    askedSlots: options.cacheSlots,
    keyBytes,
    stateBytes,
    parallel,
    shapes,
    pictureBytes: pictures?.scratchBytes(pictureTokens) ?? 0,
  };
  if (vram && available < leastRoom(demand) + 256) {
    throw tooLittleVram(total(fixed) + leastRoom(demand) + 256, vram.budget, keyBytes, options);
  }

  const tableBytes = stored(blueprint.tables.map(({ matrix }) => matrix));
  const promptCacheBytes = Math.floor(
    (options.promptCacheGib ?? Math.min(8 * GIB, resources.allRam / 8, ram / 4) / GIB) * GIB,
  );
  const besides = entries({
    process: PROCESS_BYTES[device],
    "inputs and outputs": passes.control.host.bytes,
    "hyper-connection originals": pairs ? placementBytes(connections, pairs).host : 0,
    "saved conversations": promptCacheBytes,
    pictures: pictures?.ramBytes(pictureTokens) ?? 0,
  });
  const notes = [...resources.notes];
  const share = shareRoom(demand, available);
  const overflow = vram ? Math.max(0, ...banks.map((b) => MAX_WINDOW * b.used * b.blockBytes)) : 0;
  const forExperts =
    ram - total(besides) - (vram ? 0 : total(fixed) + share({ mode: "mirror" }).room.bytes);
  const shares = placeExperts(share, options, forExperts, overflow, notes);
  const { room, cache, canMiss } = shares;
  const overflowBytes = canMiss && cache?.mode !== "mirror" ? overflow : 0;
  const expertRam = (cache ? cacheFootprint(cache).hostBytes : 0) + overflowBytes;
  if (pairs?.q8)
    notes.push("Decoding reads the hyper-connections rounded to Q8_0, as --hc-q8 asks.");

  const above = room.bytes - room.slotsAt - room.slotBytes;
  const ownScratch = Math.max(0, Math.min(above - stateBytes, room.scratchBytes));
  const onDevice = [
    ...fixed,
    ...entries({
      "recurrent state": stateBytes && above - ownScratch,
      "keys and values": room.slotsAt,
      "prefill scratch": stateBytes ? ownScratch : above,
      "expert slots": room.slotBytes,
    }),
  ];
  const inRam = [...(vram ? [] : onDevice), ...besides, ...entries({ experts: expertRam })];
  const file = entries({
    "embedding tables": tableBytes,
    "dense weights": vram ? 0 : stored(dense),
    "hyper-connections": pairs ? 0 : stored(connections.flatMap(({ down, up }) => [down, up])),
    experts:
      !cache || cache.mode === "budget"
        ? sum(expertSizes) - room.slotBytes - (cache?.budgetBytes ?? 0)
        : 0,
  });
  // The page cache gets only RAM that nothing else wants, and none that `--ram-gib` could not count.
  const left = ram - total(inRam);
  const direct =
    options.ramGib !== undefined || left < MOST_TABLE_PAGES || cache?.mode === "budget";
  if (!direct)
    inRam.push(...entries({ "pages of the tables": Math.min(tableBytes, MOST_TABLE_PAGES) }));
  // The CPU computes in the file's pages.
  const mapped = !vram && options.ramGib ? total(file) - tableBytes : 0;
  if (left < mapped) throw tooLittleRam(total(inRam) + mapped, ram, cached, options);

  const alwaysFree = Math.min(room.scratchBytes, room.bytes - keyBytes - parallel * stateBytes);
  const imageMaxTokens = pictures
    ? fittingPictureTokens(pictures, pictureTokens, alwaysFree, options, notes)
    : 0;
  const chunkTokens = shapes.chunkIn(room.scratchBytes);
  const span = vram && canMiss ? shapes.spanIn(room.scratchBytes, Infinity) : undefined;
  const summary: Omit<MemoryPlan, "limits"> = {
    device,
    contextLength: blueprint.contextLength,
    expertMode: cache?.mode ?? "file",
    experts: expertSizes.length,
    slots: cache?.slots ?? 0,
    parallel,
    chunkTokens,
    sweepTokens: span ? Math.min(span.chunk * span.count, passes.longestPass) : chunkTokens,
    lentBytes: Math.max(0, keyBytes - room.slotsAt) + Math.max(0, parallel * stateBytes - above),
    promptCacheBytes,
    imageMaxTokens,
    vram: vram ? onDevice : [],
    ram: inRam,
    file,
    notes,
  };
  const limits = describeLimits(summary, blueprint, pairs, canMiss);
  return { ...shares, summary: { ...summary, limits }, passes, shapes, overflowBytes, direct };
}
