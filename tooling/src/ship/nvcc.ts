// Chooses the CUDA compiler and the GPUs to compile for. A machine that has a driver but no fitting
// nvcc gets NVIDIA's own.

import { spawnSync } from "node:child_process";
import * as fs from "node:fs";
import { delimiter, join } from "node:path";

const PINNED = {
  version: "13.0",
  driver: 580,
  requirements: join(import.meta.dirname, "nvcc.txt"),
};
/** Cards from sm_90 on overlap launches, so they must not fall back on PTX that lacks the waits. */
const PORTABLE = { machineCode: [90], ptx: [80, 90] };
const ALL = { ...PORTABLE, machineCode: [80, 86, 89, 90, 120] };

/** Compute capabilities, such as 86. */
export interface Targets {
  readonly machineCode: readonly number[];
  readonly ptx: readonly number[];
}

export interface Choice extends Targets {
  readonly nvcc: string;
}

export interface Host {
  readonly env: NodeJS.ProcessEnv;
  /** Where a fetched compiler is kept. */
  readonly cache: string;
  readonly say: (line: string) => void;
}

/** Something that the user can put right. */
export class BuildError extends Error {}

function outputOf({ env }: Host, command: string, ...words: string[]): string {
  const { status, stdout } = spawnSync(command, words, { env, encoding: "utf8" });
  return status === 0 ? stdout : "";
}

function cardsOf(host: Host): { capabilities: number[]; driver: number } {
  const query = ["--query-gpu=compute_cap,driver_version", "--format=csv,noheader"];
  const cards = [...outputOf(host, "nvidia-smi", ...query).matchAll(/^(\d+)\.(\d), (\d+)/gm)];
  const capabilities = cards.map(([, major, minor]) => Number(major + minor));
  return {
    capabilities: [...new Set(capabilities)].filter((one) => one >= 80),
    driver: Number(cards[0]?.[3] ?? Infinity),
  };
}

function askedTargets({ env: { MORAINE_CUDA_ARCHS: text } }: Host): Targets | undefined {
  if (!text) return undefined;
  if (text === "all") return ALL;
  if (!/^\d+([;, ]\d+)*$/.test(text)) {
    throw new BuildError(
      `MORAINE_CUDA_ARCHS is "${text}"; it must be "all" or a list such as "80;90"`,
    );
  }
  const listed = [...new Set(text.split(/\D/).map(Number))];
  return { machineCode: listed, ptx: listed };
}

function installedCompilers({ env }: Host): string[] {
  const toolkits = [env.CUDA_PATH, env.CUDA_HOME].flatMap((root) =>
    root ? join(root, "bin") : [],
  );
  const folders = [...toolkits, ...(env.PATH ?? "").split(delimiter)];
  return [...new Set(folders.map((folder) => join(folder, "nvcc")))].filter((path) =>
    fs.existsSync(path),
  );
}

function unknownTo(host: Host, nvcc: string, { machineCode }: Targets): number[] {
  const known = outputOf(host, nvcc, "--list-gpu-code").split("\n");
  return machineCode.filter((capability) => !known.includes(`sm_${capability}`));
}

/** Why an installed compiler will not do, if it will not. */
function flawOf(host: Host, nvcc: string, targets: Targets, driver: number): string | undefined {
  const [, major, minor, build] = (
    /V(\d+)\.(\d+)\.(\d+)/.exec(outputOf(host, nvcc, "--version")) ?? []
  ).map(Number);
  if (!(major >= 12)) return "it is older than 12.0";
  if (major >= 13 && driver < PINNED.driver) return `its kernels need driver ${PINNED.driver}`;
  const [unknown] = unknownTo(host, nvcc, targets);
  if (unknown) return `it does not know sm_${unknown}`;
  const isFaulty = major === 13 && minor === 2 && build < 86 && targets.machineCode.includes(120);
  return isFaulty ? "13.2.0 and 13.2.1 miscompile for sm_120" : undefined;
}

function fetchPinned(host: Host): string {
  const folder = join(host.cache, `nvcc-${PINNED.version}`);
  const nvcc = join(folder, "nvidia/cu13/bin/nvcc");
  if (fs.existsSync(nvcc)) return nvcc;
  host.say(`Fetching NVIDIA's CUDA compiler ${PINNED.version} with pip, into ${folder} (270 MB).`);
  const partial = `${folder}.partial`;
  fs.rmSync(partial, { recursive: true, force: true });
  const pip = ["-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--retries=2"];
  const { status } = spawnSync(
    "python3",
    [...pip, "--target", partial, "-r", PINNED.requirements],
    {
      env: { ...host.env, PIP_ROOT_USER_ACTION: "ignore", PIP_DISABLE_PIP_VERSION_CHECK: "1" },
      stdio: "inherit",
    },
  );
  if (status !== 0) {
    throw new BuildError(
      "the CUDA compiler could not be fetched. That needs the network, and Python's pip (the " +
        `package python3-pip). Or put nvcc ${PINNED.version} on PATH, or set MORAINE_FETCH_NVCC=0 ` +
        "to build for the CPU only",
    );
  }
  fs.rmSync(folder, { recursive: true, force: true });
  fs.renameSync(partial, folder);
  return nvcc;
}

/** Undefined for a build without CUDA. */
export function chooseCompiler(host: Host): Choice | undefined {
  const { MORAINE_FETCH_NVCC: fetching = "" } = host.env;
  if (!["", "0", "1"].includes(fetching)) {
    throw new BuildError(`MORAINE_FETCH_NVCC must be 1 or 0, not "${fetching}"`);
  }
  const [asked, cards] = [askedTargets(host), cardsOf(host)];
  const own =
    cards.capabilities.length > 0 ? { machineCode: cards.capabilities, ptx: [] } : undefined;
  const targets = asked ?? own ?? PORTABLE;
  const driver = asked ? Infinity : cards.driver;

  for (const nvcc of fetching === "1" ? [] : installedCompilers(host)) {
    const flaw = flawOf(host, nvcc, targets, driver);
    if (!flaw) return { nvcc, ...targets };
    host.say(`${nvcc} is not used: ${flaw}.`);
  }
  if (fetching === "0" || !(fetching === "1" || asked || own)) {
    const why = fetching === "0" ? "MORAINE_FETCH_NVCC is 0" : "no RTX 30 or newer GPU was found";
    host.say(`This build is for the CPU only: there is no fitting nvcc, and ${why}.`);
    return undefined;
  }
  if (driver < PINNED.driver) {
    throw new BuildError(
      `the NVIDIA driver is ${driver}; install ${PINNED.driver} or later, or set MORAINE_FETCH_NVCC=0 to build for the CPU only`,
    );
  }
  const nvcc = fetchPinned(host);
  // The driver compiles PTX for a card that is newer than the compiler.
  return { nvcc, ...(asked || unknownTo(host, nvcc, targets).length === 0 ? targets : PORTABLE) };
}
