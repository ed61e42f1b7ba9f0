// Plans and loads a model, and gives the text layer its view of it.

import { openHostDevice, type HostDeviceOptions } from "@moraine/cuda-runtime";
import { openGguf, type GgufModel } from "@moraine/gguf";
import { assemble, type Assembly } from "./load/assemble.ts";
import { describeModel, type Description } from "./model/describe.ts";
import { resolveOptions, type LoadHooks, type RuntimeOptions } from "./options.ts";
import type { MemoryPlan } from "./plan/memory-plan.ts";
import { makePlan } from "./plan/planner.ts";
import { cudaObstacle, imagine, measure, openGpu } from "./plan/resources.ts";
import { profile } from "./profile.ts";
import type { Counters, Runtime } from "./sequence/contract.ts";

async function describe(file: GgufModel, options: RuntimeOptions): Promise<Description> {
  const { draft = "auto" } = options;
  if (["auto", "on", "off"].includes(draft)) return describeModel(file, options);
  const draftFile = await openGguf(draft);
  try {
    return describeModel(file, options, draftFile);
  } finally {
    await draftFile.close();
  }
}

export async function planRuntime(file: GgufModel, given: RuntimeOptions): Promise<MemoryPlan> {
  const options = resolveOptions(given);
  const description = await describe(file, options);
  if (options.vramGib && options.device !== "cpu" && cudaObstacle()) {
    return makePlan(description, options, imagine(options.vramGib)).summary;
  }
  const gpu = await openGpu(options);
  try {
    return makePlan(description, options, measure(gpu, options)).summary;
  } finally {
    await gpu?.close();
  }
}

function countersOf({ machine, gpu, speculator }: Assembly, slots: number): Counters {
  const [cache, streamed] = [machine.cache?.counters, gpu?.experts?.counters];
  const count = (name: keyof NonNullable<typeof cache>): number => cache?.[name] ?? 0;
  const { stagedBytes = 0, waitedMilliseconds = 0 } = machine.pairs?.counters ?? {};
  return {
    cache: {
      slots,
      hits: count("hits"),
      misses: count("misses"),
      exchanges: count("exchanges"),
      bytesToDevice: count("bytesToDevice") + (streamed?.bytesToDevice ?? 0),
      bytesToHost: count("bytesToHost"),
      hostCopyBytes: count("hostCopyBytes"),
      hostCopyBytesAvoided: count("hostCopyBytesAvoided"),
      fileReads:
        count("sourceReads") +
        (streamed?.sourceReads ?? 0) +
        (gpu?.cpuShare?.counters.sourceReads ?? 0),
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
  const description = await describe(file, options);
  const gpu = await openGpu(options, hooks.log);
  const device = gpu ?? openHostDevice(hostOptions);
  const undos: (() => void | Promise<void>)[] = [() => device.close()];
  /** Takes every step, also after one has failed. */
  const dispose = async (): Promise<void> => {
    const undo = undos.pop();
    try {
      await undo?.();
    } finally {
      if (undo) await dispose();
    }
  };

  try {
    const plan = makePlan(description, options, measure(gpu, options));
    for (const note of plan.summary.notes) hooks.log?.(note);
    const defer = (undo: (typeof undos)[number]): void => void undos.push(undo);
    const assembly = await assemble({ device, description, plan, options, hooks, defer });
    const { banks, contextLength, expertCount } = description.blueprint;
    return {
      plan: plan.summary,
      contextLength,
      vocabularySize: description.model.head.rows,
      ...assembly.sequences.face,
      counters: () => countersOf(assembly, plan.summary.slots),
      expertMap: () => ({
        layers: banks.length,
        experts: banks[0]?.experts ?? 0,
        inSlot: new Uint8Array(expertCount).map((_, block) =>
          Number(assembly.machine.cache?.locate(block).tier === "device"),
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
