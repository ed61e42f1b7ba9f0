// One file on its way to the disk. It grows under a name that no model has, and is renamed only
// after its checksum has matched.

import { createHash, type Hash } from "node:crypto";
import { constants, createReadStream } from "node:fs";
import { mkdir, open, readdir, rename, rm, stat, type FileHandle } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { PullError } from "./errors.ts";
import type { HubRepository, RemoteFile } from "./hub.ts";

export interface PullProgress {
  /** "checking" reads what is on the disk already. */
  readonly phase: "checking" | "downloading";
  /** The path in the repository. */
  readonly file: string;
  /** Bytes of this file. */
  readonly done: number;
  readonly total: number;
}

export interface DownloadOptions {
  readonly onProgress?: ((progress: PullProgress) => void) | undefined;
  readonly signal?: AbortSignal | undefined;
}

/** What follows a file's name while it grows. */
export const PARTIAL_SUFFIX = /\.[0-9a-f]{12}\.partial$/;

async function sizeOf(path: string): Promise<number | undefined> {
  return (await stat(path).catch(() => undefined))?.size;
}

export class Download {
  readonly #partial: string;
  #hash: Hash;
  /** The bytes that `#hash` has seen. */
  #done = 0;

  constructor(
    private readonly file: RemoteFile,
    readonly target: string,
    private readonly options: DownloadOptions,
  ) {
    // Named after the content, so that one release is never continued with the bytes of the next.
    const release = createHash("sha256").update(file.checksum.hex).digest("hex").slice(0, 12);
    this.#partial = `${target}.${release}.partial`;
    this.#hash = this.#newHash();
  }

  get done(): number {
    return this.#done;
  }

  /** Whether the finished file is there already, and undamaged. */
  async isInPlace(): Promise<boolean> {
    if ((await sizeOf(this.target)) !== this.file.bytes) return false;
    await this.#check(this.target);
    return this.#matches();
  }

  /** Clears away parts of other releases, and gives the bytes that are still to be fetched. */
  async prepare(): Promise<number> {
    const [folder, name] = [dirname(this.target), basename(this.target)];
    await mkdir(folder, { recursive: true });
    for (const entry of await readdir(folder)) {
      const isPartial = entry !== name && entry.replace(PARTIAL_SUFFIX, "") === name;
      if (isPartial && entry !== basename(this.#partial)) await rm(join(folder, entry));
    }
    return Math.max(0, this.file.bytes - ((await sizeOf(this.#partial)) ?? 0));
  }

  /** Fetches the rest. `retry` calls its argument again after a broken connection. */
  async complete(
    repository: HubRepository,
    retry: (attempt: () => Promise<void>) => Promise<void>,
  ): Promise<void> {
    const handle = await open(this.#partial, constants.O_WRONLY | constants.O_CREAT);
    try {
      await this.#check(this.#partial);
      await retry(() => this.#fetchRest(repository, handle));
      await handle.datasync();
    } finally {
      await handle.close();
    }
    if (this.#matches()) return;
    await rm(this.#partial);
    throw new PullError(
      "checksum",
      `${this.file.path} is corrupt: its checksum is not the one that the hub lists. ` +
        "It has been deleted; run the command again.",
    );
  }

  async publish(): Promise<void> {
    await rename(this.#partial, this.target).catch(async (error: unknown) => {
      // Another pull of the same model may have been first.
      if (!(await this.isInPlace())) throw error;
    });
  }

  async #fetchRest(repository: HubRepository, handle: FileHandle): Promise<void> {
    const { path, bytes } = this.file;
    if (this.#done >= bytes) return;
    for await (const chunk of repository.read(this.file, this.#done)) {
      // Writes name their position, so two pulls of one model store the same bytes, not both.
      for (let at = 0; at < chunk.length;) {
        at += (await handle.write(chunk, at, chunk.length - at, this.#done + at)).bytesWritten;
      }
      this.#advance("downloading", chunk);
      if (this.#done > bytes) return;
    }
    if (this.#done < bytes) {
      throw new PullError("network", `${path} ended after ${this.#done} of ${bytes} bytes.`);
    }
  }

  async #check(path: string): Promise<void> {
    this.#hash = this.#newHash();
    this.#done = 0;
    for await (const chunk of createReadStream(path, { highWaterMark: 2 ** 22 })) {
      this.#advance("checking", chunk as Buffer);
    }
  }

  #advance(phase: PullProgress["phase"], chunk: Uint8Array): void {
    this.#hash.update(chunk);
    this.#done += chunk.length;
    const { path, bytes } = this.file;
    this.options.onProgress?.({ phase, file: path, done: this.#done, total: bytes });
    this.options.signal?.throwIfAborted();
  }

  #newHash(): Hash {
    if (this.file.checksum.kind === "sha256") return createHash("sha256");
    return createHash("sha1").update(`blob ${this.file.bytes}\0`);
  }

  #matches(): boolean {
    return this.#hash.copy().digest("hex") === this.file.checksum.hex.toLowerCase();
  }
}
