// The end of `pnpm release [--no-windows]`: adds the addons for Windows and packs the tarballs, unless
// the build lacks code for a supported GPU.

import { readdirSync, statSync } from "node:fs";
import { join, relative } from "node:path";
import { builtKernels } from "../../../packages/engine/src/inspect/diagnose.ts";
import { pack, ROOT } from "./tarballs.ts";
import { buildForWindows } from "./windows.ts";

const NEEDED = ["sm_80", "sm_86", "sm_89", "sm_90", "sm_120", "compute_80", "compute_90"];

const built = builtKernels();
const missing = NEEDED.filter((target) => !built.includes(target));
if (missing.length > 0) {
  console.error(`error: the build has no kernels for ${missing.join(", ")}`);
  process.exit(1);
}

if (!process.argv.includes("--no-windows")) buildForWindows();
const folder = join(ROOT, ".cache", "release");
pack(folder);
for (const path of readdirSync(folder).map((name) => join(folder, name))) {
  console.log(`${(statSync(path).size / 2 ** 20).toFixed(2)} MiB  ${relative(ROOT, path)}`);
}
