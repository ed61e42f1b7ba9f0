// Downloads a model from the Hugging Face Hub: all its shards, resumably, with checksums.

import { statfs } from "node:fs/promises";
import { join } from "node:path";
import { chooseProjector, chooseShards, parseModelName } from "./choose.ts";
import { type Connection, connect } from "./connection.ts";
import { Download, type DownloadOptions } from "./download.ts";
import { formatSize, PullError } from "./errors.ts";
import { HubRepository } from "./hub.ts";
import { retry, type RetryOptions } from "./retry.ts";
import { severalStored, StoredRepository } from "./store.ts";

export interface PullOptions extends DownloadOptions, RetryOptions {
  /** The model goes to OWNER/REPO in this folder; by default `moraine` in the user's cache. */
  readonly folder?: string | undefined;
  /** Whether to fetch its image projector too, if it has one. Default: true. */
  readonly projector?: boolean;
  /** By default HF_ENDPOINT, or else the hub itself. */
  readonly endpoint?: string;
  /** By default HF_TOKEN. */
  readonly token?: string;
  /** The silence after which a connection counts as broken. Default: 30. */
  readonly stallSeconds?: number;
}

const STALL_SECONDS = 30;
/** For a question to the hub that we can do without. */
const BRIEF_STALL_SECONDS = 3;

/** Fetches OWNER/REPO[:QUANT], or what is missing or damaged of it, and gives the path to open. */
export async function pullModel(name: string, options: PullOptions = {}): Promise<string> {
  const model = parseModelName(name);
  const stored = await StoredRepository.open(model.repository, options.folder);
  await using connection = await connect(options.stallSeconds ?? STALL_SECONDS, options.signal);
  const repository = hubRepository(model.repository, connection, options);
  const files = await retry(() => repository.list(), options);
  const shards = chooseShards(model, files);
  const projector =
    options.projector === false ? undefined : chooseProjector(shards[0].path, files);
  const downloads = [...shards, ...(projector ? [projector] : [])].map(
    (file) => new Download(file, join(stored.folder, file.path), options),
  );
  await downloadAll(downloads, repository, stored.folder, options);
  await stored.saveListing(files.map(({ path }) => path));
  return downloads[0].target;
}

/** The path of OWNER/REPO[:QUANT]. Only a model that is not stored whole is pulled. */
export async function findModel(name: string, options: PullOptions = {}): Promise<string> {
  const model = parseModelName(name);
  const open = () => StoredRepository.open(model.repository, options.folder);
  let stored = await open();
  if (!stored.hasListing && (await stored.named(model)).length > 0) {
    await tryToSaveListing(stored, options);
    stored = await open();
  }
  const whole = (await stored.named(model)).filter(({ complete }) => complete);
  if (whole.length === 0) return await pullModel(name, options);
  if (whole.length > 1) throw severalStored(name, whole);
  if (!stored.hasListing) options.log?.(`Taking ${name} to be ${whole[0].path}`);
  return whole[0].path;
}

async function tryToSaveListing(stored: StoredRepository, options: PullOptions): Promise<void> {
  try {
    await using connection = await connect(BRIEF_STALL_SECONDS, options.signal);
    const files = await hubRepository(stored.id, connection, options).list();
    await stored.saveListing(files.map(({ path }) => path));
  } catch (error) {
    if (!(error instanceof PullError)) throw error;
  }
}

function hubRepository(id: string, connection: Connection, options: PullOptions): HubRepository {
  return new HubRepository(id, {
    connection,
    endpoint: options.endpoint ?? (process.env.HF_ENDPOINT || "https://huggingface.co"),
    token: (options.token ?? process.env.HF_TOKEN)?.trim(),
    signal: options.signal,
  });
}

async function downloadAll(
  downloads: readonly Download[],
  repository: HubRepository,
  folder: string,
  options: PullOptions,
): Promise<void> {
  try {
    const missing: Download[] = [];
    for (const download of downloads) if (!(await download.isInPlace())) missing.push(download);
    await checkSpace(folder, missing);
    for (const download of missing) {
      await download.complete(repository, (attempt) =>
        retry(attempt, options, () => download.done),
      );
    }
    // No shard gets its name until all are whole, so an interruption never mixes two releases.
    for (const download of missing.toReversed()) await download.publish();
  } catch (error) {
    if (!(error instanceof Error && "syscall" in error)) throw error;
    throw new PullError("disk", `Cannot write to ${folder} (${error.message}).`, { cause: error });
  }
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
