// All that decides the bits of saved state, besides its tokens. State on disk is used only by an
// engine with the same fingerprint.

import { createHash } from "node:crypto";
import { readdir, readFile, stat } from "node:fs/promises";
import { dirname, join } from "node:path";
import { ADDON, findBuilt } from "../backend/addon.ts";

/** Files of weights are too large to read, so their sizes and times stand for their contents. */
export async function versionOf(files: readonly string[]): Promise<string> {
  const stats = await Promise.all(files.map((file) => stat(file, { bigint: true })));
  return stats.map(({ size, mtimeNs, ctimeNs }) => `${size} ${mtimeNs} ${ctimeNs};`).join("");
}

/** `files` hold the weights. */
export async function fingerprintOf(files: readonly string[], settings: unknown): Promise<string> {
  const hash = createHash("sha256").update(JSON.stringify(settings));
  hash.update(await versionOf(files));
  // The kernels, and in a bundle this file, which is then all of the engine's code.
  const built = dirname(findBuilt(ADDON)!);
  const kernels = (await readdir(built))
    .filter((name) => name === ADDON || name.endsWith(".fatbin"))
    .sort();
  for (const file of [...kernels.map((name) => join(built, name)), new URL(import.meta.url)]) {
    hash.update(await readFile(file));
  }
  return hash.digest("hex");
}
