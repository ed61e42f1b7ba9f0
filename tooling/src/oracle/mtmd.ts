// llama.cpp as the judge of pictures. The binaries of node-llama-cpp lack that part, so it is built
// from the source in the same package, once, into .cache/mtmd.

import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { readFile, writeFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { availableParallelism } from "node:os";
import { dirname, join } from "node:path";
import { promisify } from "node:util";

const CACHE = join(import.meta.dirname, "../../../.cache/mtmd");

/** Stands for the next picture in a judged text. */
export const MEDIA = "<__media__>";

const run = (command: string, ...words: string[]) =>
  promisify(execFile)(command, words, { maxBuffer: 2 ** 28 });

/** Gives the program's path. The first build takes a few minutes. */
export async function buildJudge(): Promise<string> {
  const [source, build] = ["source", "build"].map((name) => join(CACHE, name));
  const entry = createRequire(import.meta.url).resolve("node-llama-cpp");
  if (!existsSync(source)) {
    await run("git", "clone", join(dirname(entry), "../llama/gitRelease.bundle"), source);
  }
  const settings = [`-DLLAMA_SOURCE=${source}`, "-DCMAKE_BUILD_TYPE=Release"];
  await run("cmake", "-S", join(import.meta.dirname, "mtmd"), "-B", build, ...settings);
  await run("cmake", "--build", build, "--parallel", String(availableParallelism()));
  return join(build, "judge");
}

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
  const floats = async (name: string) =>
    new Float32Array(new Uint8Array(await readFile(`${projector}.${name}`)).buffer);
  const milliseconds = stdout.trim().split("\n").map(Number);
  return { rows: await floats("rows"), logits: await floats("logits"), milliseconds };
}
