// The flags of every command that loads a model, and the load itself.

import { type Engine, loadModel, type LoadOptions } from "@moraine/engine";
import type { RuntimeOptions, SavingOptions } from "@moraine/engine";
import { Command, Option } from "commander";
import { readText } from "./files.ts";
import { integer, notNegative, positive } from "./flags.ts";
import { folderFlag, modelPaths } from "./models.ts";
import type { Terminal } from "./terminal.ts";

export const MODEL_HELP =
  "a GGUF file, or OWNER/REPO:QUANT on Hugging Face (default: the built-in demo model)";

const GROUP = "Loading:";

const SWITCHES = {
  "exchange-rotate": "end an exchange by swapping buffers, not by a copy (default: on)",
  "exchange-duplex": "evict and refill on separate streams (default: on)",
  "hc-q8": "decode with a Q8_0 copy of the hyper-connections (default: off)",
  "hc-host": "keep the hyper-connections' originals in RAM; implies --hc-q8",
};

/** Each flag's name is that of its library option. */
function loadingFlags(): Option[] {
  return [
    new Option("--device <name>", "where to compute (default: auto)").choices([
      "auto",
      "cuda",
      "cpu",
    ]),
    new Option(
      "--vram-gib <n>",
      "the most VRAM to use (default: nearly all that is free)",
    ).argParser(positive),
    new Option("--ram-gib <n>", "the most RAM to use (default: what is free, less 4)").argParser(
      positive,
    ),
    new Option("--parallel <n>", "requests that run at once (default: up to 8)").argParser(
      integer(1, 64),
    ),
    new Option(
      "--prompt-cache-gib <n>",
      "RAM for saved conversations (default: 8, or an eighth of RAM if less)",
    ).argParser(notNegative),
    new Option(
      "--context <n>",
      "tokens of context (default: the model's, as far as it fits)",
    ).argParser(integer(2)),
    new Option("--threads <n>", "CPU threads").argParser(integer(1, 512)),
    new Option("--kv <type>", "how keys and values are stored (default: f16)").choices([
      "f16",
      "q8",
      "f32",
    ]),
    new Option("--cache-slots <n>", "expert slots (default: as many as fit)").argParser(integer(1)),
    new Option("--resident-experts", "keep in RAM only the experts that are not in VRAM"),
    new Option(
      "--resident-budget-gib <n>",
      "keep this much of those in RAM; read the rest from the file",
    ).argParser(notNegative),
    new Option(
      "--draft <mode>",
      "speculative decoding: auto, on, off, or a file with a draft block",
    ),
    new Option("--mmproj <mode>", "the image projector: auto (beside the model), off, or its file"),
    new Option(
      "--image-max-tokens <n>",
      "larger pictures shrink to this (default: 4096; CPU: 1024)",
    ).argParser(integer(64, 16_384)),
    ...Object.entries(SWITCHES).flatMap(([name, description]) => [
      new Option(`--${name}`, description),
      new Option(`--no-${name}`),
    ]),
    new Option("--routing-trace <file>", "write every decoded token's routing to this file"),
  ];
}

/** A command with the MODEL argument and all loading flags. */
export function modelCommand(name: string, description: string): Command {
  const command = new Command(name).description(description).argument("[model]", MODEL_HELP);
  for (const flag of loadingFlags()) command.addOption(flag.helpGroup(GROUP));
  const template = new Option("--chat-template-file <file>", "use this Jinja template instead");
  return command.addOption(template.helpGroup(GROUP)).addOption(folderFlag().helpGroup(GROUP));
}

/** For commands that answer more than one prompt. Pass `savingOptions` on to `load`. */
export function addSavingFlags(command: Command): Command {
  const flags = [
    new Option("--prompt-cache-dir <folder>", "keep them here too, and across restarts"),
    new Option(
      "--prompt-cache-disk-gib <n>",
      "the most that they take there (default: 20)",
    ).argParser(positive),
  ];
  for (const flag of flags) command.addOption(flag.helpGroup(GROUP));
  return command;
}

export function savingOptions(flags: SavingOptions): SavingOptions {
  const { promptCacheDir, promptCacheDiskGib } = flags;
  return { promptCacheDir, promptCacheDiskGib };
}

/** The loading flags that were given, out of all a command's flags. */
export function runtimeOptions(flags: object): RuntimeOptions {
  const names = loadingFlags().map((flag) => flag.attributeName());
  return Object.fromEntries(Object.entries(flags).filter(([name]) => names.includes(name)));
}

/** Loads with a progress bar. `overrides` outrank the flags. */
export async function load(
  terminal: Terminal,
  model: string | undefined,
  flags: object,
  overrides: LoadOptions = {},
): Promise<Engine> {
  const { chatTemplateFile: file } = flags as { chatTemplateFile?: string };
  const chatTemplate = file === undefined ? undefined : await readText(terminal, file);
  const { path, ...companions } = await modelPaths(terminal, model, flags, {
    signal: overrides.signal,
  });
  try {
    return await loadModel(path, {
      ...runtimeOptions({ ...flags, ...companions }),
      chatTemplate,
      onProgress: terminal.progress("Loading"),
      log: terminal.log,
      ...overrides,
    });
  } finally {
    terminal.clearProgress();
  }
}

export const DEMO_NOTE =
  'This is the built-in demo model. It only defines common words: "What is a volcano?"';
