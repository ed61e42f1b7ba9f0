// Plans and loads a model, and gives the text layer its view of it.

import { openHostDevice, type HostDeviceOptions } from "@moraine/cuda-runtime";
import { openGguf, type GgufModel } from "@moraine/gguf";
import { AsyncDisposableStack } from "@whatwg-node/disposablestack";
import { profile } from "../inspect/profile.ts";
import type { MemoryPlan } from "../memory-plan.ts";
import { describeModel } from "../model/describe.ts";
import { resolveOptions, type LoadHooks, type RuntimeOptions } from "../options.ts";
import { defaultContext, makePlan, type Plan } from "../plan/planner.ts";
import { imagine, measure, openGpu, type Resources } from "../plan/resources.ts";
import { versionOf } from "../reuse/fingerprint.ts";
import type { Counters, Runtime, Sight } from "../runtime/contract.ts";
import { assemble, type Assembly } from "./assemble.ts";
import { openProjector } from "./projector.ts";

async function planFor(
  file: GgufModel,
  options: RuntimeOptions,
  resources: Resources,
): Promise<Plan> {
  const { draft = "auto" } = options;
  const notes = [...resources.notes];
  await using draftFile = ["auto", "on", "off"].includes(draft) ? undefined : await openGguf(draft);
  await using projector = await openProjector(file, options, notes);
  const describe = (context?: number) =>
    describeModel(file, { ...options, context }, { draft: draftFile, projector });
  const context = options.context ?? defaultContext(describe(), options, resources);
  return makePlan(describe(context), options, { ...resources, notes });
}

async function sightOf({ passes, summary }: Plan): Promise<Sight | undefined> {
  const { encoder } = passes.description;
  if (!encoder) return undefined;
  const name = await versionOf(encoder.files);
  return { name, tokenSide: encoder.tokenSide, mostTokens: summary.imageMaxTokens };
}

export async function planRuntime(file: GgufModel, given: RuntimeOptions): Promise<MemoryPlan> {
  const options = resolveOptions(given);
  // With a budget, it needs no GPU.
  const budget = options.device === "cpu" ? undefined : options.vramGib;
  const gpu = await openGpu(budget ? { ...options, device: "auto" } : options);
  try {
    const resources = budget && !gpu ? imagine(budget, options) : measure(gpu, options);
    return (await planFor(file, options, resources)).summary;
  } finally {
    await gpu?.close();
  }
}

function countersOf({ machine, cache: experts, speculator }: Assembly, slots: number): Counters {
  const cache = experts?.counters;
  const count = (name: keyof NonNullable<typeof cache>): number => cache?.[name] ?? 0;
  const { stagedBytes = 0, waitedMilliseconds = 0 } = machine.pairs?.counters ?? {};
  return {
    cache: {
      slots,
      hits: count("hits"),
      misses: count("misses"),
      exchanges: count("exchanges"),
      bytesToDevice: count("bytesToDevice"),
      bytesToHost: count("bytesToHost"),
      hostCopyBytes: count("hostCopyBytes"),
      hostCopyBytesAvoided: count("hostCopyBytesAvoided"),
      fileReads: count("sourceReads"),
    },
    hc: { stagedBytes, waitedMilliseconds },
    draft: { ...speculator.counters },
  };
}

/** Tests pass `hostOptions` to run the CPU engine on a hostile device. */
export async function loadRuntime(
  file: GgufModel,
  given: RuntimeOptions,
  hooks: LoadHooks = {},
  hostOptions?: HostDeviceOptions,
): Promise<Runtime> {
  const options = resolveOptions(given);
  const gpu = await openGpu(options, hooks.log);
  const device = gpu ?? openHostDevice(hostOptions);
  const stack = new AsyncDisposableStack();
  stack.defer(() => device.close());
  const dispose = () => stack.disposeAsync();
  try {
    const plan = await planFor(file, options, measure(gpu, options));
    for (const note of plan.summary.notes) hooks.log?.(note);
    const assembly = await assemble({ device, plan, options, hooks, stack });
    const { description } = plan.passes;
    const { banks, contextLength, expertCount } = description.blueprint;
    return {
      plan: plan.summary,
      contextLength,
      vocabularySize: description.model.head.rows,
      sight: await sightOf(plan),
      ...assembly.sequences,
      counters: () => countersOf(assembly, plan.summary.slots),
      expertMap: () => ({
        layers: banks.length,
        experts: banks[0]?.experts ?? 0,
        inSlot: new Uint8Array(expertCount).map((_, block) =>
          Number(assembly.cache?.locate(block).tier === "device"),
        ),
      }),
      profile: (last, sampler, windows) => profile(assembly, last, sampler, windows),
      dispose,
    };
  } catch (error) {
    await dispose();
    throw error;
  }
}
