// From OWNER/REPO[:QUANT] and a repository's listing to the shards of one model.

import { posix } from "node:path";
import { unescape } from "node:querystring";
import { shardPaths } from "@moraine/gguf";
import { formatSize, PullError } from "./errors.ts";
import type { RemoteFile } from "./hub.ts";

export interface ModelName {
  readonly repository: string;
  readonly quant: string | undefined;
}

/** One model of a repository. */
export interface Candidate {
  /** The path without shard numbers and extension. */
  readonly stem: string;
  /** Its shards' paths, whether or not the repository has them all. */
  readonly paths: readonly string[];
}

/** Projectors, draft blocks and importance matrices, which share a repository with the models. */
const COMPANION = /(^|\/)mtp-|mmproj|imatrix[^-/]*$/i;

/** What the hub's pages put around a name: its own address, and the way to one file. */
const HUB_ADDRESS = /^(https?:\/\/)?(www\.)?(huggingface|hf)\.co\//;
const FILE_ADDRESS = /\/(?:blob|resolve)\/main\/([^?#]+).*$/;

export function parseModelName(name: string): ModelName {
  const parsed = asModelName(name);
  if (parsed) return parsed;
  throw new PullError("invalid-name", `"${name}" is not of the form OWNER/REPO[:QUANT].`);
}

export function asModelName(name: string): ModelName | undefined {
  const plain = name
    .replace(HUB_ADDRESS, "")
    .replace(FILE_ADDRESS, (_, path: string) => `:${unescape(path)}`)
    .replace(/\/(tree\/main\/?)?$/, "");
  const [, repository, quant] = /^(\w[\w.-]*\/\w[\w.-]*)(?::(.+))?$/.exec(plain) ?? [];
  return repository ? { repository, quant } : undefined;
}

export function chooseShards({ repository, quant }: ModelName, files: RemoteFile[]): RemoteFile[] {
  const byPath = new Map(files.map((file) => [file.path, file]));
  const all = candidatesIn([...byPath.keys()]);
  if (all.length === 0) throw new PullError("not-found", `${repository} has no GGUF file.`);

  const matches = pick(quant, all);
  if (matches.length !== 1) {
    const choices = [matches, modelsAmong(all), all].find((list) => list.length > 0) ?? [];
    const names = namesOf(all);
    const lines = choices.map((choice) => {
      const bytes = choice.paths.reduce((sum, path) => sum + (byPath.get(path)?.bytes ?? 0), 0);
      return `\n  ${repository}:${names[all.indexOf(choice)]} (${formatSize(bytes)})`;
    });
    const problem = `${matches.length ? "several models" : "no model"}${quant ? ` named ${quant}` : ""}`;
    throw new PullError(
      "invalid-name",
      `${repository} has ${problem}. Choose one:${lines.join("")}`,
    );
  }
  return matches[0].paths.map((path) => {
    const file = byPath.get(path);
    if (file) return file;
    throw new PullError("not-found", `${repository} lacks the shard ${path}. It may be uploading.`);
  });
}

export const isProjector = (path: string): boolean => /mmproj[^/\\]*\.gguf$/i.test(path);

/** The one that the engine would pick, of those beside a model or at the repository's top. */
export function chooseProjector(
  model: string,
  files: readonly RemoteFile[],
): RemoteFile | undefined {
  if (COMPANION.test(stemOf(model))) return undefined;
  const near = files.filter(
    ({ path }) => isProjector(path) && [posix.dirname(model), "."].includes(posix.dirname(path)),
  );
  return [/bf16/i, /f16/i, /./]
    .flatMap((kind) => near.filter(({ path }) => kind.test(posix.basename(path))))
    .at(0);
}

function stemOf(path: string): string {
  return path.replace(/(-\d{5}-of-\d{5})?\.gguf$/i, "");
}

export function candidatesIn(paths: readonly string[]): Candidate[] {
  const byStem = new Map<string, Candidate>();
  for (const path of paths.filter((name) => /\.gguf$/i.test(name))) {
    const candidate = { stem: stemOf(path), paths: shardPaths(path) };
    // Some repositories offer the same model both whole and split.
    const rival = byStem.get(candidate.stem);
    if (!rival || candidate.paths.length < rival.paths.length)
      byStem.set(candidate.stem, candidate);
  }
  return [...byStem.values()];
}

function modelsAmong(all: readonly Candidate[]): Candidate[] {
  return all.filter(({ stem }) => !COMPANION.test(stem));
}

/** For each, a short text that picks it and no other. */
export function namesOf(all: readonly Candidate[]): string[] {
  const models = modelsAmong(all);
  const labels = labelsOf(models);
  return all.map((model) => labels[models.indexOf(model)] ?? model.stem);
}

/** The file names without the words that they all start with, or the paths if those collide. */
function labelsOf(candidates: readonly Candidate[]): string[] {
  const names = candidates.map(({ stem }) => posix.basename(stem).split(/(?<=[-.])/));
  let common = 0;
  const isCommon = (words: string[]) =>
    words.length > common + 1 && words[common] === names[0][common];
  while (names.length > 0 && names.every(isCommon)) common++;
  const labels = names.map((words) => words.slice(common).join(""));
  return new Set(labels).size === labels.length ? labels : candidates.map(({ stem }) => stem);
}

/** By path, file name or label, and failing those by whole words: Q4_K is not Q4_K_M. */
export function pick(quant: string | undefined, all: readonly Candidate[]): Candidate[] {
  const models = modelsAmong(all);
  if (quant === undefined) return models;
  const wanted = stemOf(quant).toLowerCase();
  const labels = labelsOf(models);
  const is = (text: string) => text.toLowerCase() === wanted;
  const words = (text: string) => `-${text.toLowerCase().replace(/[./]/g, "-")}-`;
  const mentions = ({ stem }: Candidate) => words(stem).includes(words(wanted));
  const tiers = [
    all.filter(({ stem }) => is(stem)),
    all.filter(({ stem }) => is(posix.basename(stem))),
    models.filter((_, index) => is(labels[index])),
    models.filter(mentions),
    models.length === 0 ? all.filter(mentions) : [],
  ];
  return tiers.find((tier) => tier.length > 0) ?? [];
}
