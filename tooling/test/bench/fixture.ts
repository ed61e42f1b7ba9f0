import { spawnSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll } from "vitest";
import type { SyntheticOptions } from "../../src/synth/spec.ts";
import { writeSyntheticModel } from "../../src/synth/write.ts";

export const ON_CPU =
  "--device cpu --cache-slots 24 --threads 1 --prompt-tokens 40 --decode-tokens 8";

/** A folder with a tiny model, for the tests of one file. */
export function useFolder(options?: SyntheticOptions) {
  const folder = mkdtempSync(join(tmpdir(), "moraine-bench-"));
  const model = join(folder, "tiny.gguf");
  beforeAll(async () => void (await writeSyntheticModel(model, options)));
  afterAll(() => rmSync(folder, { recursive: true }));
  return { model, path: (name: string) => join(folder, name) };
}

/** Runs a benchmark's command. `flags` are split at spaces, and `paths` follow them. */
export function bench(name: string, model: string | undefined, flags: string, ...paths: string[]) {
  const program = join(import.meta.dirname, `../../src/bench/${name}.ts`);
  const words = [...(model ? [model] : []), ...flags.split(" "), ...paths];
  const node = ["--conditions=@moraine/source", "--import=tsx"];
  return spawnSync(process.execPath, [...node, program, ...words], { encoding: "utf8" });
}
