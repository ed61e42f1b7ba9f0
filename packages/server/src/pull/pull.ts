// Downloads a model from the Hugging Face Hub: all its shards, resumably, with checksums.

import { statfs } from "node:fs/promises";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { chooseShards, parseModelName } from "./choose.ts";
import { Download, type DownloadOptions } from "./download.ts";
import { formatSize, PullError } from "./errors.ts";
import { HubRepository } from "./hub.ts";

export interface PullOptions extends DownloadOptions {
  /** The model goes to OWNER/REPO in this folder; by default `moraine` in the user's cache. */
  readonly folder?: string | undefined;
  /** By default HF_ENDPOINT, or else the hub itself. */
  readonly endpoint?: string;
  /** By default HF_TOKEN. */
  readonly token?: string;
  /** The waits before each new try of a connection that brought nothing, in milliseconds. */
  readonly retryDelays?: readonly number[];
}

const RETRY_DELAYS = [500, 1000, 2000, 4000, 8000];

function defaultFolder(): string {
  return join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "moraine");
}

/** Fetches OWNER/REPO[:QUANT], or what is missing of it, and gives the path to open. */
export async function pullModel(name: string, options: PullOptions = {}): Promise<string> {
  const model = parseModelName(name);
  const repository = new HubRepository(model.repository, {
    endpoint: options.endpoint ?? (process.env.HF_ENDPOINT || "https://huggingface.co"),
    token: (options.token ?? process.env.HF_TOKEN)?.trim(),
    signal: options.signal,
  });
  const folder = resolve(options.folder ?? defaultFolder(), model.repository);
  const downloads = chooseShards(model, await repository.list()).map(
    (file) => new Download(file, join(folder, file.path), options),
  );

  try {
    const missing: Download[] = [];
    for (const download of downloads) if (!(await download.isInPlace())) missing.push(download);
    await checkSpace(folder, missing);
    for (const download of missing) {
      await download.complete(repository, (attempt) => retry(attempt, download, options));
    }
    // No shard gets its name until all are whole, so an interruption never mixes two releases.
    for (const download of missing.toReversed()) await download.publish();
  } catch (error) {
    if (!(error instanceof Error && "syscall" in error)) throw error;
    throw new PullError("disk", `Cannot write to ${folder} (${error.message}).`, { cause: error });
  }
  return downloads[0].target;
}

async function checkSpace(folder: string, downloads: readonly Download[]): Promise<void> {
  let needed = 0;
  for (const download of downloads) needed += await download.prepare();
  if (needed === 0) return;
  const { bavail, bsize } = await statfs(folder);
  if (needed <= bavail * bsize) return;
  throw new PullError(
    "disk",
    `The download needs ${formatSize(needed)} more, but the disk of ${folder} has ` +
      `${formatSize(bavail * bsize)} free. Free some space, or choose another folder with --dir.`,
  );
}

/** A connection that brought anything earns a fresh set of tries. */
async function retry(
  attempt: () => Promise<void>,
  download: Download,
  { retryDelays = RETRY_DELAYS, signal }: PullOptions,
): Promise<void> {
  for (let failures = 0; ; failures++) {
    const before = download.done;
    try {
      return await attempt();
    } catch (error) {
      if (!(error instanceof PullError) || error.code !== "network") throw error;
      if (download.done > before) failures = 0;
      if (failures >= retryDelays.length) {
        throw new PullError("network", `${error.message} Pull again to resume.`, { cause: error });
      }
      await sleep(retryDelays[failures], undefined, { signal });
    }
  }
}
