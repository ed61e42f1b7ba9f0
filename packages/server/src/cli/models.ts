// From what a user calls a model to its path, which may take a download.

import { existsSync } from "node:fs";
import { DEMO_MODEL } from "@moraine/engine";
import { type Command, Option } from "commander";
import { asModelName } from "../pull/choose.ts";
import type { PullProgress } from "../pull/download.ts";
import { formatSize } from "../pull/errors.ts";
import { findModel, type PullOptions } from "../pull/pull.ts";
import type { Terminal } from "./terminal.ts";

export interface ModelFlags {
  dir?: string;
  draft?: string;
  mmproj?: string;
}

type PullHooks = Pick<PullOptions, "signal" | "onProgress">;

export function folderFlag(): Option {
  return new Option("--dir <folder>", "where downloaded models are (default: ~/.cache/moraine)");
}

/** A mistyped models/a.gguf is a missing file, and no reason to ask the hub. */
export function isHubName(text: string): boolean {
  return asModelName(text) !== undefined && !/^[^:/]*\/[^:/]*\.gguf$/i.test(text);
}

/** The model and its companions, with each name replaced by a path. A file outranks a name. */
export async function modelPaths(
  terminal: Terminal,
  model: string | undefined,
  flags: object,
  hooks: PullHooks = {},
): Promise<{ path: string } & Pick<ModelFlags, "draft" | "mmproj">> {
  const { draft, mmproj } = flags as ModelFlags;
  const locate = async (given: string): Promise<string> =>
    isHubName(given) && !existsSync(given)
      ? await fetchWith(findModel, terminal, given, flags, hooks)
      : given;
  return {
    path: await locate(model ?? DEMO_MODEL),
    draft: draft && (await locate(draft)),
    mmproj: mmproj && (await locate(mmproj)),
  };
}

/** Makes a command that takes only paths take names too. */
export function takingNames(terminal: Terminal, command: Command): Command {
  return command.hook("preAction", async () => {
    const { path, ...companions } = await modelPaths(
      terminal,
      command.processedArgs[0],
      command.opts(),
    );
    command.processedArgs[0] = path;
    for (const [name, value] of Object.entries(companions)) command.setOptionValue(name, value);
  });
}

/** Calls `pullModel` or `findModel`, with a line for each file and a bar below it. */
export async function fetchWith(
  fetchModel: (name: string, options: PullOptions) => Promise<string>,
  terminal: Terminal,
  name: string,
  { dir, mmproj = "auto" }: ModelFlags,
  { signal, onProgress }: PullHooks,
): Promise<string> {
  let step: { title: string; bar: (done: number, total: number) => void } | undefined;
  function show(progress: PullProgress): void {
    const { phase, file, done, total } = progress;
    const verb = phase === "checking" ? "Checking" : "Downloading";
    const title = `${verb} ${file} (${formatSize(total)})`;
    if (step?.title !== title) {
      terminal.log(title);
      step = { title, bar: terminal.progress(verb) };
    }
    step.bar(done, total);
    onProgress?.(progress);
  }
  try {
    const projector = mmproj === "auto";
    return await fetchModel(name, {
      folder: dir,
      projector,
      signal,
      onProgress: show,
      log: terminal.log,
    });
  } catch (error) {
    signal?.throwIfAborted();
    throw error;
  }
}
