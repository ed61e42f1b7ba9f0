// The folder of downloaded models: FOLDER/OWNER/REPO/PATH, with the paths that the hub has.

import * as fs from "node:fs/promises";
import { homedir } from "node:os";
import { dirname, join, resolve, sep } from "node:path";
import { z } from "zod";
import {
  type Candidate,
  candidatesIn,
  isProjector,
  type ModelName,
  namesOf,
  parseModelName,
  pick,
} from "./choose.ts";
import { PARTIAL_SUFFIX } from "./download.ts";
import { PullError } from "./errors.ts";

export interface StoredModel {
  /** OWNER/REPO:QUANT. */
  readonly name: string;
  /** The file to open. */
  readonly path: string;
  /** What it has on the disk, the parts of an unfinished download included. */
  readonly files: readonly string[];
  readonly bytes: number;
  readonly complete: boolean;
}

/**
 * The repository's paths at the last download. A name means the same offline as online only beside
 * all of its rivals: alone, a stored UD-IQ4_XS would answer to IQ4_XS, which is another model.
 */
const LISTING = ".listing.json";
const Listing = z.object({ version: z.literal(1), paths: z.array(z.string()) });

export function defaultFolder(): string {
  return join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "moraine");
}

export class StoredRepository {
  private constructor(
    readonly id: string,
    private readonly root: string,
    /** Relative to its folder, with forward slashes. */
    private readonly onDisk: readonly string[],
    private readonly listed: readonly string[] | undefined,
  ) {}

  static async open(id: string, root = defaultFolder()): Promise<StoredRepository> {
    const folder = resolve(root, id);
    const onDisk = (await entriesOf(folder, true)).map((path) => path.replaceAll(sep, "/"));
    const listed = await fs
      .readFile(join(folder, LISTING), "utf8")
      .then((text) => Listing.parse(JSON.parse(text)).paths)
      .catch(() => undefined);
    return new StoredRepository(id, resolve(root), onDisk, listed);
  }

  get folder(): string {
    return join(this.root, this.id);
  }

  /** Whether it knows the hub's other files, and so what each name means. */
  get hasListing(): boolean {
    return this.listed !== undefined;
  }

  /** Best effort: the folder may be read-only, and the models work without it. */
  async saveListing(paths: readonly string[]): Promise<void> {
    const text = JSON.stringify({ version: 1, paths });
    await fs.writeFile(join(this.folder, LISTING), text).catch(() => {});
  }

  async models(): Promise<StoredModel[]> {
    const known = this.#known();
    const names = this.hasListing ? namesOf(known) : known.map(({ stem }) => stem);
    const models = await Promise.all(known.map((model, at) => this.#describe(model, names[at])));
    return models.filter(({ files }) => files.length > 0);
  }

  /** The stored models that a name may mean. Without a quantisation, companions are left out. */
  async named({ quant }: ModelName): Promise<StoredModel[]> {
    const paths = pick(quant, this.#known()).map((model) => join(this.folder, model.paths[0]));
    return (await this.models()).filter(({ path }) => paths.includes(path));
  }

  /** Deletes a model's files, then the folders that this leaves empty. */
  async remove({ name, files }: StoredModel): Promise<void> {
    const inside = join(await fs.realpath(this.root), sep);
    for (const file of files) {
      const folder = await fs.realpath(dirname(file));
      if (folder.startsWith(inside)) continue;
      const problem = `a link leads out of ${this.root}, to ${folder}`;
      throw new PullError("denied", `${name} is not deleted: ${problem}. Delete it there.`);
    }
    for (const file of files) await fs.rm(file, { force: true });
    if ((await (await StoredRepository.open(this.id, this.root)).models()).length === 0) {
      await fs.rm(join(this.folder, LISTING), { force: true });
    }
    for (let folder = dirname(files[0]); folder !== this.root; folder = dirname(folder)) {
      await fs.rmdir(folder).catch(() => {});
    }
  }

  /** What is on the disk, and what the hub has besides. */
  #known(): Candidate[] {
    const stored = candidatesIn(this.onDisk.map((path) => path.replace(PARTIAL_SUFFIX, "")).sort());
    const isNew = ({ stem }: Candidate) => !stored.some((model) => model.stem === stem);
    return [...stored, ...candidatesIn(this.listed ?? []).filter(isNew)];
  }

  async #describe({ paths }: Candidate, quant: string): Promise<StoredModel> {
    const own = this.onDisk.filter((path) => paths.includes(path.replace(PARTIAL_SUFFIX, "")));
    const files = own.map((path) => join(this.folder, path));
    const stats = await Promise.all(files.map((file) => fs.stat(file).catch(() => undefined)));
    return {
      name: `${this.id}:${quant}`,
      path: join(this.folder, paths[0]),
      files,
      bytes: stats.reduce((sum, stat) => sum + (stat?.size ?? 0), 0),
      // A shard gets its name only when it is whole.
      complete: paths.every((path) => stats[own.indexOf(path)]?.isFile()),
    };
  }
}

export async function storedModels(root = defaultFolder()): Promise<StoredModel[]> {
  const models: StoredModel[] = [];
  for (const owner of await entriesOf(root)) {
    for (const repository of await entriesOf(join(root, owner))) {
      models.push(
        ...(await (await StoredRepository.open(`${owner}/${repository}`, root)).models()),
      );
    }
  }
  return models;
}

/** Deletes the one stored model that a name means, and says which that was. */
export async function removeModel(name: string, root = defaultFolder()): Promise<StoredModel> {
  const wanted = parseModelName(name);
  const repository = await StoredRepository.open(wanted.repository, root);
  const models = await repository.named(wanted);
  if (models.length > 1) throw severalStored(name, models);
  if (models.length === 0) {
    throw new PullError("not-found", `${name} is not in ${root}. "moraine list" shows what is.`);
  }
  // A projector goes with the last model that could use it.
  const others = (await repository.models()).filter(({ path }) => path !== models[0].path);
  const isLast = !isProjector(models[0].path) && others.every(({ path }) => isProjector(path));
  const going = [models[0], ...(isLast ? others : [])];
  const bytes = going.reduce((total, model) => total + model.bytes, 0);
  const removed = { ...models[0], files: going.flatMap(({ files }) => files), bytes };
  await repository.remove(removed).catch((error: Error) => {
    if (!("syscall" in error)) throw error;
    throw new PullError("disk", `Cannot delete ${name} (${error.message}).`, { cause: error });
  });
  return removed;
}

export function severalStored(name: string, models: readonly StoredModel[]): PullError {
  const lines = models.map((model) => `\n  ${model.name}`).join("");
  return new PullError("invalid-name", `${name} may mean several models. Choose one:${lines}`);
}

/** None, if there is no such folder. */
async function entriesOf(folder: string, recursive = false): Promise<string[]> {
  try {
    return (await fs.readdir(folder, { recursive })).sort();
  } catch (error) {
    const { code, message } = error as NodeJS.ErrnoException;
    if (code === "ENOENT" || code === "ENOTDIR") return [];
    throw new PullError("disk", `Cannot read ${folder} (${message}).`, { cause: error });
  }
}
