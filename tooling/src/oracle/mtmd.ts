// Asks llama.cpp's mtmd about pictures, through judges/pictures.cc.

import { writeFile } from "node:fs/promises";
import { readFloats, run } from "./judges.ts";

/** Stands for the next picture in a judged text. */
export const MEDIA = "<__media__>";

export interface Trial {
  readonly model: string;
  readonly projector: string;
  readonly text: string;
  /** Their paths. */
  readonly pictures: readonly string[];
}

export interface Verdict {
  /** Of all pictures' tokens in turn. */
  readonly rows: Float32Array;
  /** Of the tokens after the last picture's, in turn. */
  readonly logits: Float32Array;
}

/**
 * With `givenRows`, its language model reads those in place of its encoder's. All passes through
 * files beside the projector. It also says how long each encoding took.
 */
export async function judge(
  program: string,
  { model, projector, text, pictures }: Trial,
  givenRows: Float32Array = new Float32Array(),
): Promise<Verdict & { milliseconds: number[] }> {
  await writeFile(`${projector}.given`, givenRows);
  const { stdout } = await run(program, model, projector, projector, text, ...pictures);
  const [rows, logits] = await Promise.all(
    ["rows", "logits"].map((name) => readFloats(`${projector}.${name}`)),
  );
  const milliseconds = stdout.trim().split("\n").map(Number);
  return { rows, logits, milliseconds };
}
