// The options for saved conversations: their checks, their defaults, and opening their folder.

import { resolve } from "node:path";
import { z } from "zod";
import { EngineError } from "../errors.ts";
import { type LoadHooks, resolveOptions, type RuntimeOptions } from "../options.ts";
import { GIB } from "../sizes.ts";
import type { Runtime } from "../runtime/contract.ts";
import { fingerprintOf } from "./fingerprint.ts";
import { Folder, prepareFolder } from "./folder.ts";
import type { CacheOptions } from "./prompt-cache.ts";
import { ENTRY_BYTES } from "./store.ts";

export interface SavingOptions {
  /** A folder in which saved conversations go on when they leave RAM, and outlast a restart. */
  promptCacheDir?: string;
  /** The most that they take there. Default: 20. */
  promptCacheDiskGib?: number;
}

const DEFAULT_DISK_GIB = 20;

const schema = z
  .object({
    promptCacheDir: z.string().min(1),
    promptCacheDiskGib: z.number().positive(),
  })
  .partial();

/** Splits them off, and refuses what can be refused before the model is loaded. */
export async function takeSavingOptions(
  options: SavingOptions & RuntimeOptions,
): Promise<[SavingOptions, RuntimeOptions]> {
  const { promptCacheDir, promptCacheDiskGib, ...rest } = options;
  const issue = schema.safeParse(options).error?.issues[0];
  if (issue) refuse(`option ${issue.path.join(".")}: ${issue.message}`);
  if (promptCacheDir !== undefined) await prepareFolder(promptCacheDir);
  else if (promptCacheDiskGib) refuse("--prompt-cache-disk-gib needs --prompt-cache-dir");
  return [{ promptCacheDir, promptCacheDiskGib }, rest];
}

interface Loaded extends Pick<LoadHooks, "log"> {
  readonly runtime: Runtime;
  readonly runtimeOptions: RuntimeOptions;
  /** The model's. */
  readonly files: readonly string[];
}

export async function openSaving(options: SavingOptions, loaded: Loaded): Promise<CacheOptions> {
  const { promptCacheDir, promptCacheDiskGib = DEFAULT_DISK_GIB } = options;
  const limitBytes = loaded.runtime.plan.promptCacheBytes;
  const log = harmless(loaded.log);
  if (promptCacheDir === undefined) return { limitBytes, log };

  // All that goes to or from the disk passes through that RAM, half of which may be the index.
  const { name, checkpointBytes, pieceBytes } = loaded.runtime.stateFormat;
  const least = 2 * (Math.max(checkpointBytes, pieceBytes) + ENTRY_BYTES);
  if (limitBytes < least) {
    const leastGib = Math.ceil((1000 * least) / GIB) / 1000;
    refuse(`with this model, --prompt-cache-dir needs a --prompt-cache-gib of ${leastGib} or more`);
  }
  const { draft = "auto", hcQ8 = false } = resolveOptions(loaded.runtimeOptions);
  const files = ["auto", "on", "off"].includes(draft) ? loaded.files : [...loaded.files, draft];
  const folder = await Folder.open({
    path: resolve(promptCacheDir),
    limitBytes: promptCacheDiskGib * GIB,
    fingerprint: await fingerprintOf(files, { name, hcQ8 }),
    log,
  });
  return { limitBytes, folder, log };
}

function refuse(message: string): never {
  throw new EngineError("invalid-option", message);
}

/** The cache logs in the middle of a request, which a caller's error there must not cost. */
function harmless(log: LoadHooks["log"]): (message: string) => void {
  return (message) => {
    try {
      log?.(message);
    } catch {}
  };
}
