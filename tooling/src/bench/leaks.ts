// Loads, uses and disposes a model many times, and fails if the process keeps anything.
// Run it with: tsx --conditions=@moraine/source tooling/src/bench/leaks.ts --help

import { readdirSync, readFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { type Device, openCudaDevice } from "@moraine/cuda-runtime";
import { DEMO_MODEL, loadModel, type LoadOptions, planModel } from "@moraine/engine";
import { Command } from "commander";
import { jsonOptions } from "./harness/command.ts";

const KIB = 1024;
/** Rounds that are not judged: the compiler and Node's own threads settle in them. */
const WARM_UP = 2;

/** How much each quantity may grow in a round. Memory's allowance is the allocators' noise. */
const ALLOWANCE = {
  threads: 0,
  "file descriptors": 0,
  "mapped model files": 0,
  "VRAM (KiB)": 0,
  "JavaScript heap (KiB)": 64,
  "array buffers (KiB)": 16,
  "resident RAM (KiB)": 512,
};
type Quantity = keyof typeof ALLOWANCE;

interface Trend {
  readonly quantity: Quantity;
  /** The least value in the first third of the rounds, and in the last. A leak raises that floor. */
  readonly early: number;
  readonly late: number;
  readonly perRound: number;
  readonly leaks: boolean;
}

setFlagsFromString("--expose-gc");
const collectGarbage = runInNewContext("gc") as () => void;

async function sample(gpu?: Device): Promise<Record<Quantity, number>> {
  const vram = gpu?.memory() ?? { total: 0, free: 0 };
  // Before a collection, whose finalizers could do what `dispose` forgot.
  const handles = {
    threads: readdirSync("/proc/self/task").length,
    "file descriptors": readdirSync("/proc/self/fd").length,
    "mapped model files": readFileSync("/proc/self/maps", "utf8").match(/\.gguf$/gm)?.length ?? 0,
    "VRAM (KiB)": (vram.total - vram.free) / KIB,
  };
  collectGarbage();
  await setTimeout(1);
  collectGarbage();
  const { heapUsed, arrayBuffers, rss } = process.memoryUsage();
  return {
    ...handles,
    "JavaScript heap (KiB)": heapUsed / KIB,
    "array buffers (KiB)": arrayBuffers / KIB,
    "resident RAM (KiB)": rss / KIB,
  };
}

/** Runs `round` again and again, and watches the process, and the GPU's memory if given one. */
export async function watch(round: () => Promise<void>, rounds: number, gpu?: Device) {
  const samples: Record<Quantity, number>[] = [];
  for (let done = -WARM_UP; done < rounds; done++) {
    await round();
    const now = await sample(gpu);
    if (done >= 0) samples.push(now);
  }
  const third = Math.ceil(rounds / 3);
  return (Object.keys(ALLOWANCE) as Quantity[]).map((quantity): Trend => {
    const values = samples.map((each) => each[quantity]);
    const [early, late] = [Math.min(...values.slice(0, third)), Math.min(...values.slice(-third))];
    const perRound = (late - early) / (rounds - third);
    return { quantity, early, late, perRound, leaks: perRound > ALLOWANCE[quantity] };
  });
}

/** A load that is cancelled midway; then a whole one, with a prefill and some decoding. */
export async function loadAndDispose(model: string, options: LoadOptions): Promise<void> {
  const cancel = new AbortController();
  const onProgress = () => cancel.abort();
  await loadModel(model, { ...options, signal: cancel.signal, onProgress }).then(
    (engine) => engine.dispose(),
    (error) => (error === cancel.signal.reason ? undefined : Promise.reject(error)),
  );

  await using engine = await loadModel(model, options);
  const prompt = Array.from({ length: 32 }, (_, i) => (7 * i) % engine.vocabularySize);
  await (await engine.complete({ prompt, maxTokens: 4, ignoreEos: true })).reply();
}

async function main(): Promise<void> {
  const command = new Command("leaks")
    .argument("[model]", "a GGUF file", DEMO_MODEL)
    .option("--rounds <n>", "how often to load it", Number, 50)
    .addOption(jsonOptions())
    .parse();
  const [model] = command.processedArgs as [string];
  const { rounds, options } = command.opts<{ rounds: number; options: LoadOptions }>();
  // In fewer, the code that V8 compiles passes for a leak.
  if (!Number.isInteger(rounds) || rounds < 30) command.error("error: --rounds must be 30 or more");

  const { device, expertMode } = await planModel(model, options);
  // It keeps the CUDA context alive, whose end would give back whatever had leaked in it.
  const gpu = device === "cuda" ? openCudaDevice() : undefined;
  const trends = await watch(() => loadAndDispose(model, options), rounds, gpu);
  await gpu?.close();

  console.log(`${rounds} rounds on ${gpu?.name ?? "the CPU"}, experts in ${expertMode} mode`);
  const rows = trends.map(({ quantity, early, late, perRound, leaks }) => [
    quantity,
    { early: Math.round(early), late: Math.round(late), perRound: +perRound.toFixed(1), leaks },
  ]);
  console.table(Object.fromEntries(rows));
  process.exitCode = Number(trends.some(({ leaks }) => leaks));
}

if (import.meta.url === pathToFileURL(process.argv[1]).href) await main();
