// The machines that an H100 stands in for. As a program, it runs a command as one of them:
//   tsx tooling/src/bench/harness/profiles.ts 48sm node bin/moraine.js bench MODEL --threads 6

import { execFile, spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import * as fs from "node:fs";
import { dirname, join } from "node:path";
import { pathToFileURL } from "node:url";
import { promisify } from "node:util";

export interface Profile {
  label: string;
  card?: { multiprocessors: number; capability: number };
  threads?: number;
}

export const PROFILES: Record<string, Profile> = {
  h100: { label: "H100" },
  "48sm": { label: "48 SM", card: { multiprocessors: 48, capability: 120 }, threads: 6 },
  "24sm": { label: "24 SM", card: { multiprocessors: 24, capability: 86 }, threads: 6 },
};

const ROOT = join(import.meta.dirname, "../../../..");
const BUILDS = join(ROOT, "packages/engine/build/Release");
const SOURCE = join(import.meta.dirname, "small_card.c");

const shell = (script: string, ...parameters: string[]) =>
  promisify(execFile)("bash", ["-euo", "pipefail", "-c", script, "profile", ...parameters]);

/** A file or folder that is made once for these inputs. */
async function made(inputs: readonly string[], make: (path: string) => Promise<unknown>) {
  const hash = createHash("sha256");
  for (const input of inputs) hash.update(fs.readFileSync(input));
  const path = join(ROOT, ".cache/small-card", hash.digest("hex").slice(0, 16));
  fs.mkdirSync(dirname(path), { recursive: true });
  if (!fs.existsSync(path)) {
    await make(`${path}.partial`);
    fs.renameSync(`${path}.partial`, path);
  }
  return path;
}

const buildDriver = (): Promise<string> =>
  made([SOURCE], (path) =>
    shell(
      'nvcc -shared -Xcompiler -fPIC -cudart none "$1" -o "$2" -Xlinker --no-as-needed -lcuda -ldl',
      SOURCE,
      path,
    ),
  );

/** The kernels that cards before sm_90 get, assembled for the H100. */
function buildOlderKernels(): Promise<string> {
  const names = fs.readdirSync(BUILDS).filter((name) => name.endsWith(".fatbin"));
  const fatbins = names.map((name) => join(BUILDS, name));
  return made(fatbins, async (folder) => {
    fs.rmSync(folder, { recursive: true, force: true });
    fs.mkdirSync(folder);
    const script = `mkdir "$2" && cd "$2" && cuobjdump -xptx sm_80 "$1" &&
      ptxas -arch=sm_90 --fmad=false *.ptx -o "$2.cubin" && rm -r "$2"`;
    await Promise.all(
      fatbins.map((path) => shell(script, path, join(folder, String(fs.statSync(path).size)))),
    );
  });
}

/** The variables under which an engine runs as on that machine. llama.cpp keeps its own CPU code. */
export async function environmentOf({ card }: Profile, engine: "moraine" | "peer") {
  if (!card) return {};
  const driver = await buildDriver();
  const variables = {
    SMALL_CARD_MULTIPROCESSORS: String(card.multiprocessors),
    SMALL_CARD_CAPABILITY: String(engine === "peer" ? 90 : card.capability),
  };
  if (engine === "peer") return { ...variables, LD_PRELOAD: driver };
  const older = card.capability < 90 && { SMALL_CARD_KERNELS: await buildOlderKernels() };
  return { ...variables, ...older, MORAINE_CUDA_DRIVER: driver, MORAINE_CPU_KERNELS: "avx2" };
}

if (import.meta.url === pathToFileURL(process.argv[1] ?? "").href) {
  const [name, command, ...words] = process.argv.slice(2);
  if (!(name in PROFILES && command)) {
    throw new Error(`name one of ${Object.keys(PROFILES).join(", ")}, and then a command`);
  }
  const env = { ...process.env, ...(await environmentOf(PROFILES[name], "moraine")) };
  process.exitCode = spawnSync(command, words, { env, stdio: "inherit" }).status ?? 1;
}
