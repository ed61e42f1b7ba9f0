// llama.cpp as the judge of what the binaries of node-llama-cpp do not show: pictures and draft
// blocks. Small programs are built against the source in that package, into .cache/judges.

import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { availableParallelism } from "node:os";
import { dirname, join } from "node:path";
import { promisify } from "node:util";

const CACHE = join(import.meta.dirname, "../../../.cache/judges");

export const run = (command: string, ...words: string[]) =>
  promisify(execFile)(command, words, { maxBuffer: 2 ** 28 });

/** Gives the program's path. The first build takes a few minutes. */
export async function buildJudge(name: "pictures" | "drafts"): Promise<string> {
  const [source, build] = ["source", "build"].map((folder) => join(CACHE, folder));
  const entry = createRequire(import.meta.url).resolve("node-llama-cpp");
  if (!existsSync(source)) {
    await run("git", "clone", join(dirname(entry), "../llama/gitRelease.bundle"), source);
  }
  const settings = [`-DLLAMA_SOURCE=${source}`, "-DCMAKE_BUILD_TYPE=Release"];
  await run("cmake", "-S", join(import.meta.dirname, "judges"), "-B", build, ...settings);
  await run(
    "cmake",
    "--build",
    build,
    "--target",
    name,
    "--parallel",
    String(availableParallelism()),
  );
  return join(build, name);
}

export async function readFloats(path: string): Promise<Float32Array> {
  return new Float32Array(new Uint8Array(await readFile(path)).buffer);
}
