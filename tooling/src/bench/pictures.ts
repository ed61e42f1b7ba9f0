// How long a screenshot takes to encode, and what a projector costs text. Its method is in
// tooling/README.md.

import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { loadModel, type LoadOptions } from "@moraine/engine";
import { openGguf } from "@moraine/gguf";
import { Command } from "commander";
import { PictureReader } from "../../../packages/engine/src/chat/pictures/reader.ts";
import { loadRuntime } from "../../../packages/engine/src/load/runtime.ts";
import { place } from "../../../packages/engine/src/model/picture.ts";
import type { LiveSequence } from "../../../packages/engine/src/runtime/live-sequence.ts";
import { runProgram } from "../flags.ts";
import { judge, MEDIA } from "../oracle/mtmd.ts";
import { syntheticPicture } from "../synth/picture.ts";
import { temporaryFolder } from "../temporary.ts";
import { jsonOptions } from "./harness/command.ts";
import { markdownTable, spread } from "./harness/format.ts";

interface Flags {
  options: LoadOptions;
  judge?: string;
}

/** The first of each kind warms up, and is not counted. */
const RUNS = 4;

async function millisecondsOf(work: () => Promise<unknown>): Promise<number> {
  const started = performance.now();
  await work();
  return performance.now() - started;
}

async function timePictures(model: string, options: LoadOptions, paths: readonly string[]) {
  await using file = await openGguf(model);
  const runtime = await loadRuntime(file, options);
  await using _ = { [Symbol.asyncDispose]: () => runtime.dispose() };
  const reader = new PictureReader(runtime.sight!);
  const { pictureRows } = (runtime.sequence as LiveSequence).parts;
  const [reading, encoding]: number[][] = [[], []];
  for (const path of paths) {
    const [picture] = await reader.measure([{ type: "image", data: await readFile(path) }]);
    reading.push(await millisecondsOf(() => picture.pixels()));
    encoding.push(await millisecondsOf(() => pictureRows!.within([place(picture, 0)], 0, 1)));
  }
  return { reading, encoding };
}

async function timeText(model: string, options: LoadOptions): Promise<string[]> {
  await using engine = await loadModel(model, { ...options, draft: "off" });
  const runs = await engine.bench({ promptTokens: [256], repeat: RUNS });
  const label = `Decoding with --mmproj ${options.mmproj === "off" ? "off" : "FILE"}`;
  const rates = runs.slice(1).map((run) => run.decodeTokensPerSecond);
  return [`${label} (${engine.plan.slots} slots), tokens/s`, spread(rates)];
}

async function measure(model: string, projector: string, flags: Flags): Promise<void> {
  await using folder = await temporaryFolder("pictures");
  const pictures = Array.from({ length: RUNS }, (_, seed) => join(folder.path, `${seed}.png`));
  await Promise.all(pictures.map((path, seed) => syntheticPicture(1920, 1080, seed).toFile(path)));
  const options = { context: 32_768, imageMaxTokens: 4096, ...flags.options, mmproj: projector };
  const { reading, encoding } = await timePictures(model, options, pictures);
  const text = `${MEDIA.repeat(RUNS - 1)}?`;
  const peer =
    flags.judge &&
    (await judge(flags.judge, { model, projector, text, pictures: pictures.slice(1) }));
  const rows = [
    ["Decoding and resizing a PNG of 1920 × 1080, ms", spread(reading.slice(1))],
    ["Encoding it, ms", spread(encoding.slice(1))],
    ["The first time, ms", spread(encoding.slice(0, 1))],
    ...(peer ? [["Encoding it in llama.cpp, ms", spread(peer.milliseconds.slice(1))]] : []),
    await timeText(model, options),
    await timeText(model, { ...options, mmproj: "off" }),
  ];
  console.log(markdownTable(["Case", "Measured"], rows));
}

await runProgram(
  new Command("pictures")
    .argument("<model>")
    .argument("<projector>")
    .addOption(jsonOptions())
    .option(
      "--judge <path>",
      "src/oracle/judges/pictures.cc, linked with a llama.cpp that uses the GPU",
    )
    .action(measure),
);
