// The first step of `pnpm build`: tells both addons' CMake which CUDA compiler to use.

import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { BuildError, chooseCompiler } from "./nvcc.ts";

const cache = join(import.meta.dirname, "../../../.cache");

try {
  if (process.platform !== "linux") {
    throw new BuildError(
      "Moraine is built on Linux or in WSL2, for Windows too; see docs/install.md",
    );
  }
  mkdirSync(cache, { recursive: true });
  const choice = chooseCompiler({ env: process.env, cache, say: console.error });
  const lines = choice && [
    `set(NVCC [==[${choice.nvcc}]==])`,
    `set(CUDA_MACHINE_CODE ${choice.machineCode.join(" ")})`,
    `set(CUDA_PTX ${choice.ptx.join(" ")})`,
  ];
  writeFileSync(join(cache, "nvcc.cmake"), `${lines?.join("\n") ?? ""}\n`);
} catch (error) {
  if (!(error instanceof BuildError)) throw error;
  console.error(`error: ${error.message}`);
  process.exitCode = 1;
}
