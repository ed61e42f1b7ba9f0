// The trials in which Moraine and llama.cpp read pictures, and how Moraine reads one.

import { readFile } from "node:fs/promises";
import { join } from "node:path";
import type { RuntimeOptions } from "@moraine/engine";
import { openGguf } from "@moraine/gguf";
import { PictureReader, withPictures } from "../../../packages/engine/src/chat/pictures/reader.ts";
import { loadRuntime } from "../../../packages/engine/src/load/runtime.ts";
import { PICTURE_MARKERS } from "../../../packages/engine/src/model/picture.ts";
import { float32s } from "../../../packages/engine/src/ops/memory.ts";
import type { LiveSequence } from "../../../packages/engine/src/runtime/live-sequence.ts";
import { Tokenizer } from "../../../packages/engine/src/text/tokenizer.ts";
import { syntheticPicture } from "../synth/picture.ts";
import type { ProjectorOptions } from "../synth/projector.ts";
import type { SyntheticOptions } from "../synth/spec.ts";
import { writeSyntheticModel, writeSyntheticProjector } from "../synth/write.ts";
import { MEDIA, type Trial, type Verdict } from "./mtmd.ts";

export interface Case {
  readonly name: string;
  readonly model: SyntheticOptions;
  readonly projector: ProjectorOptions;
  /** Each digit is one token. */
  readonly text: string;
  readonly sizes: readonly (readonly [width: number, height: number])[];
}

/** Of `relativeError`. Even in F32, llama.cpp reads the encoder's GELU from a table of halves. */
export const TOLERANCES = {
  exact: { rows: 0.002, logits: 1e-4 },
  rounded: { rows: 0.02, logits: 0.04 },
};

const AFTER = "314159265358979323846264";

function tiny(
  name: string,
  before: string,
  sizes: Case["sizes"],
  model: SyntheticOptions = {},
): Case {
  const text = before + sizes.map(() => MEDIA).join("27182") + AFTER;
  return { name, model: { ...model, types: "F32" }, projector: { type: "F32" }, text, sizes };
}

/** All go past the tiny indexer's budget of 16 positions. */
export const TINY_CASES: readonly Case[] = [
  tiny("a wide picture from position 4", "123", [[224, 96]]),
  tiny("a tall one that is stretched, from 5", "1234", [[80, 210]]),
  tiny("a small one that is enlarged, from 6", "12345", [[50, 20]]),
  tiny("one of 130 tokens, from 7", "123456", [[431, 333]]),
  tiny("two pictures", "12", [
    [100, 160],
    [190, 70],
  ]),
  tiny(
    "qwen35moe",
    "12",
    [
      [100, 160],
      [190, 70],
    ],
    { architecture: "qwen35moe" },
  ),
  tiny("qwen35", "123", [[224, 96]], { architecture: "qwen35" }),
];

export const REAL_CASE: Case = {
  name: "real widths, quantised",
  model: {
    preset: "full",
    dims: { layers: 4, vocab: 2048, experts: 32, pleRows: 1000, indexBudget: 32 },
    shards: 1,
  },
  projector: { preset: "full" },
  text: `12${MEDIA}27182${MEDIA}${AFTER}`,
  sizes: [
    [250, 120],
    [100, 160],
  ],
};

export async function writeTrial(
  { model, projector, text, sizes }: Case,
  folder: string,
): Promise<Trial> {
  const pictures = sizes.map((_, i) => join(folder, `${i}.png`));
  for (const [i, size] of sizes.entries()) await syntheticPicture(...size, i).toFile(pictures[i]);
  return {
    model: await writeSyntheticModel(join(folder, "model.gguf"), model),
    projector: await writeSyntheticProjector(join(folder, "projector.gguf"), projector),
    text,
    pictures,
  };
}

/** `cut` ends the first call that reads, and may lie inside a picture. */
export async function look(trial: Trial, options: RuntimeOptions, cut = 0): Promise<Verdict> {
  await using file = await openGguf(trial.model);
  const tokenizer = (await Tokenizer.load(file.metadata))!;
  const runtime = await loadRuntime(file, {
    context: 4096,
    draft: "off",
    ...options,
    mmproj: trial.projector,
  });
  try {
    const files = await Promise.all(trial.pictures.map((path) => readFile(path)));
    const images = files.map((data) => ({ type: "image", data }) as const);
    const { prompt, pictures } = withPictures(
      await tokenizer.encode(trial.text.replaceAll(MEDIA, PICTURE_MARKERS.join(""))),
      tokenizer.vocabulary.named([PICTURE_MARKERS[1]])[0],
      await new PictureReader(runtime.sight!).measure(images),
    );
    const sequence = Object.assign(runtime.sequence as LiveSequence, { pictures });
    const { end } = pictures[pictures.length - 1];
    await sequence.read(prompt.slice(0, cut));
    await sequence.read(prompt.slice(cut, end));
    const logits = [];
    for await (const row of sequence.logits(prompt.slice(end), 1)) logits.push(...row);
    const given = await sequence.parts.pictureRows!.within(pictures, 0, end);
    const rows = given.flatMap((picture) => Array.from(float32s(picture.rows)));
    return { rows: Float32Array.from(rows), logits: Float32Array.from(logits) };
  } finally {
    await runtime.dispose();
  }
}
