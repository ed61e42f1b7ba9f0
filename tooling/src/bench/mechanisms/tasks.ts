// What the benchmark of the mechanisms measures. Each task runs in a process of its own.

import { openCudaDevice, openHostDevice } from "@moraine/cuda-runtime";
import { planModel, type Engine, type LoadOptions, type MemoryPlan } from "@moraine/engine";
import { distance, logitsOf, type Distance } from "../../oracle/distance.ts";
import {
  benchExchange,
  timeLink,
  type ExchangeBenchOptions,
  type ExchangeTiming,
} from "../exchange.ts";
import {
  loadForTiming,
  randomPrompt,
  SAMPLING,
  timeRequest,
  WARM_UP,
  type Request,
  type Timing,
} from "../harness/workload.ts";

export const TASKS = import.meta.url;

const BASE = { hcQ8: true, hcHost: true, exchangeRotate: true, exchangeDuplex: true };
const RESIDENT = { ...BASE, residentExperts: true };

/** In running order: arms that are compared are close to each other. */
export const ARMS = {
  "no-hc-host": { ...BASE, hcHost: false },
  mirror: BASE,
  resident: RESIDENT,
  "no-rotate": { ...RESIDENT, exchangeRotate: false },
  "no-duplex": { ...RESIDENT, exchangeDuplex: false },
  neither: { ...RESIDENT, exchangeRotate: false, exchangeDuplex: false },
  budget: RESIDENT,
} satisfies Record<string, LoadOptions>;

export type Arm = keyof typeof ARMS;

const PLAIN = { hcQ8: false, hcHost: false };
const TOKENS_BEFORE_CANCELLING = 16;

interface ModelJob {
  model: string;
  options: LoadOptions;
}

export interface Slots {
  slots: number;
  slotBytes: number;
}

function slotsOf({ slots, vram, ram }: MemoryPlan): Slots {
  const entry = [...vram, ...ram].find(({ name }) => name === "expert slots");
  return { slots, slotBytes: entry?.bytes ?? 0 };
}

interface ArmJob {
  request: Request;
  timedTokens: number;
  /** Further prompts to time, for the arms whose prompt rates are compared. */
  morePrompts: number;
  cancels: boolean;
}

export interface ArmResult extends Slots, Timing {
  mode: MemoryPlan["expertMode"];
  morePromptRates: number[];
  tokensAfterCancelling?: number[];
}

/** Aborts a request in the middle of decoding, when exchanges are in flight. */
async function cancelOne(engine: Engine): Promise<void> {
  const controller = new AbortController();
  let generated = 0;
  const generation = await engine.complete({
    ...SAMPLING,
    prompt: randomPrompt(WARM_UP, engine.vocabularySize),
    seed: 0,
    ignoreEos: true,
    signal: controller.signal,
    onToken() {
      if (++generated === TOKENS_BEFORE_CANCELLING) controller.abort();
    },
  });
  const outcome = await generation.reply().catch((error: unknown) => error);
  if (outcome === controller.signal.reason) return;
  throw outcome instanceof Error ? outcome : new Error("a cancelled request ran to its end");
}

export async function timeArm(engine: Engine, job: ArmJob): Promise<ArmResult> {
  const { request, timedTokens } = job;
  await timeRequest(engine, WARM_UP);
  const result: ArmResult = {
    ...(await timeRequest(engine, request, { timedTokens })),
    ...slotsOf(engine.plan),
    mode: engine.plan.expertMode,
    morePromptRates: [],
  };
  for (let i = 1; i <= job.morePrompts; i++) {
    const prompt = { ...request, seed: request.seed + i, decodeTokens: 1 };
    result.morePromptRates.push((await timeRequest(engine, prompt)).promptRate);
  }
  if (job.cancels) {
    await cancelOne(engine);
    result.tokensAfterCancelling = (await timeRequest(engine, request)).tokens;
  }
  return result;
}

export async function* runArm(job: ModelJob & ArmJob): AsyncGenerator<ArmResult, void> {
  yield await timeArm(await loadForTiming(job.model, job.options), job);
}

/** The slots that are left beside hyper-connections as the file stores them. */
export async function* planPlain(job: ModelJob & { budgets: number[] }) {
  for (const budget of job.budgets) {
    const options = { ...job.options, ...PLAIN, draft: "off", vramGib: budget };
    yield { budget, ...slotsOf(await planModel(job.model, options)) };
  }
}

/** How far the Q8_0 copy moves the logits of single-token windows. */
export async function* measureRounding(
  job: ModelJob & { tokens: number },
): AsyncGenerator<Distance, void> {
  const logitsWith = async (switches: LoadOptions): Promise<Float32Array[]> => {
    await using engine = await loadForTiming(job.model, { ...job.options, ...switches });
    const tokens = randomPrompt({ ...WARM_UP, promptTokens: job.tokens }, engine.vocabularySize);
    return await logitsOf(engine, tokens, 1);
  };
  yield distance(await logitsWith(PLAIN), await logitsWith(BASE));
}

export async function* timeExchanges(
  job: ExchangeBenchOptions & Pick<LoadOptions, "device">,
): AsyncGenerator<{ timings: ExchangeTiming[]; linkMilliseconds: number }, void> {
  const device = job.device === "cpu" ? openHostDevice() : openCudaDevice();
  yield {
    timings: await benchExchange(device, job),
    linkMilliseconds: await timeLink(device, job),
  };
}
