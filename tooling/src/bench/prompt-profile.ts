// Where a prompt's time goes on a GPU: what the host waits for, and each kernel. See
// tooling/README.md.

import type { DeviceEvent } from "@moraine/cuda-runtime";
import type { LoadOptions } from "@moraine/engine";
import { openGguf } from "@moraine/gguf";
import { Command } from "commander";
import { Gpu } from "../../../packages/engine/src/backend/cuda/gpu.ts";
import { loadRuntime } from "../../../packages/engine/src/load/runtime.ts";
import { PassInputs } from "../../../packages/engine/src/passes/inputs.ts";
import type { Runtime } from "../../../packages/engine/src/runtime/contract.ts";
import { HandOff } from "../../../packages/engine/src/supply/hand-off.ts";
import { Ring } from "../../../packages/engine/src/supply/ring.ts";
import { Room } from "../../../packages/engine/src/supply/room.ts";
import { Supply } from "../../../packages/engine/src/supply/supply.ts";
import { runProgram } from "../flags.ts";
import { count, jsonOptions } from "./harness/command.ts";
import { figure, markdownTable } from "./harness/format.ts";
import { intercept } from "./harness/intercept.ts";
import { randomPrompt } from "./harness/workload.ts";

type Times = Map<string, number>;

/** The methods that are timed. They overlap, so their times do not add up. */
const PHASES: readonly (readonly [label: string, owner: object, method: string])[] = [
  ["Gathering rows of the tables", PassInputs.prototype, "gather"],
  ["Borrowing slots", Room.prototype, "takeScratch"],
  ["The layers", Supply.prototype, "prefill"],
  ["Launching kernels", Gpu.prototype, "queue"],
  ["Waiting for the routes, and sorting them", Ring.prototype, "schedule"],
  ["The CPU's share", HandOff.prototype, "share"],
  ["Waiting for it", Ring.prototype, "answers"],
];

const add = (times: Times, name: string, milliseconds: number): void =>
  void times.set(name, (times.get(name) ?? 0) + milliseconds);

async function timePhases(read: () => Promise<void>): Promise<Times> {
  const times: Times = new Map();
  const interceptions = PHASES.map(([label, owner, method]) =>
    intercept(owner, method, (call) => {
      const [started, result] = [performance.now(), call()];
      const end = () => add(times, label, performance.now() - started);
      if (result instanceof Promise) result.then(end, end);
      else end();
      return result;
    }),
  );
  const started = performance.now();
  await read().finally(() => interceptions.forEach((one) => one[Symbol.dispose]()));
  return times.set("The whole prompt", performance.now() - started);
}

async function timeKernels(read: () => Promise<void>): Promise<Times> {
  const launches: [name: string, start: DeviceEvent, end: DeviceEvent][] = [];
  using _ = intercept(Gpu.prototype, "queue", (call, self, [step]) => {
    const { device, stream } = self as Gpu;
    const [start, end] = [0, 1].map(() => device.createEvent({ timing: true }));
    stream.record(start);
    call();
    stream.record(end);
    launches.push([(step as { kernel?: string }).kernel ?? "Transfers", start, end]);
  });
  await read();
  const times: Times = new Map();
  for (const [name, start, end] of launches) {
    for (const row of [name, "All kernels"]) add(times, row, end.millisecondsSince(start));
  }
  return times;
}

/** Each call reads another random prompt from the start. No two lengths share a seed. */
function reader(runtime: Runtime, promptTokens: number): () => Promise<void> {
  let seed = 3 * promptTokens;
  return async () => {
    runtime.sequence.clear();
    await runtime.sequence.read(
      randomPrompt({ seed: ++seed, promptTokens }, runtime.vocabularySize),
    );
  };
}

function table(title: string, times: Times): string {
  const longestFirst = [...times].sort((a, b) => b[1] - a[1]);
  return markdownTable(
    [title, "ms"],
    longestFirst.map(([name, time]) => [name, figure(time)]),
  );
}

async function measure(
  model: string,
  lengths: string[],
  flags: { options: LoadOptions },
): Promise<void> {
  await using file = await openGguf(model);
  const runtime = await loadRuntime(file, { device: "cuda", draft: "off", ...flags.options });
  await using _ = { [Symbol.asyncDispose]: () => runtime.dispose() };
  for (const tokens of lengths.map(count)) {
    const read = reader(runtime, tokens);
    await read(); // warms up
    console.log(`${table(`${tokens} tokens, on the host`, await timePhases(read))}\n`);
    console.log(`${table(`${tokens} tokens, on the GPU`, await timeKernels(read))}\n`);
  }
}

await runProgram(
  new Command("prompt-profile")
    .argument("<model>")
    .argument("<tokens...>", "the prompts' lengths")
    .addOption(jsonOptions())
    .action(measure),
);
