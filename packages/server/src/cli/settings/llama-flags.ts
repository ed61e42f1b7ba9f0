// llama.cpp's flags. Each becomes one of ours, or is dropped with the reason, or is refused with it.

import { EngineError } from "@moraine/engine";
import type { Command } from "commander";
import { parseModelName } from "../../pull/choose.ts";
import { findOption, splitFlag } from "./command-line.ts";

/** Our flag, and llama.cpp's names for it. */
const RENAMED: Record<string, string[]> = {
  "--alias": ["-a"],
  "--context": ["-c", "--ctx-size"],
  "--draft": ["-md", "--model-draft"],
  "--idle-seconds": ["--sleep-idle-seconds"],
  "--max-tokens": ["--predict", "--n-predict"],
  "--mmproj": ["-mm"],
  "--parallel": ["-np"],
  "--repetition-penalty": ["--repeat-penalty"],
  "--seed": ["-s"],
  "--system": ["-sys", "--system-prompt"],
  "--temperature": ["--temp"],
  "--thinking-budget": ["--reasoning-budget"],
  "--threads": ["-t"],
};

const MODEL = ["-m", "--model"];
const REPOSITORY = ["-hf", "-hfr", "--hf-repo"];
const REPOSITORY_FILE = ["-hff", "--hf-file"];
const GPU_LAYERS = ["-ngl", "--gpu-layers", "--n-gpu-layers"];
const KV_TYPE = ["-ctk", "--cache-type-k", "-ctv", "--cache-type-v"];
const KV_TYPES: Record<string, string> = { f32: "f32", f16: "f16", q8_0: "q8" };

const PLACEMENT =
  "Moraine puts the dense weights in VRAM and fills the rest with the experts most in use. " +
  "--vram-gib limits that";
const ANY = /^/;
const SWITCH = /^(on|off|auto)$/;

/** `value` matches the next argument if that belongs to the flag. */
const NOT_NEEDED: { names: string[]; value?: RegExp; reason: string }[] = [
  {
    names: [...GPU_LAYERS, "-ncmoe", "--n-cpu-moe", "-ot", "--override-tensor", "--moe-cache-mib"],
    value: ANY,
    reason: PLACEMENT,
  },
  { names: ["-fitt", "--fit-target", "-fitc", "--fit-ctx"], value: ANY, reason: PLACEMENT },
  { names: ["-fit", "--fit"], value: SWITCH, reason: PLACEMENT },
  { names: ["-cmoe", "--cpu-moe"], reason: PLACEMENT },
  {
    names: ["-fa", "--flash-attn"],
    value: SWITCH,
    reason: "there is one attention kernel, a fused one",
  },
  {
    names: ["-b", "--batch-size", "-ub", "--ubatch-size"],
    value: ANY,
    reason: "the memory plan picks the largest chunks of a prompt that fit",
  },
  { names: ["-tb", "--threads-batch"], value: ANY, reason: "--threads holds for prompts too" },
  {
    names: ["--mlock", "--mmap", "--no-mmap"],
    reason: "the memory plan decides what stays in RAM",
  },
  {
    names: ["-lm", "--load-mode"],
    value: ANY,
    reason: "the memory plan decides what stays in RAM",
  },
  { names: ["--jinja"], reason: "the chat template is always used" },
  { names: ["--metrics"], reason: "/metrics is always served" },
  { names: ["--no-context-shift"], reason: "the context is never shifted" },
  { names: ["--no-mmproj-offload"], reason: "the projector takes no VRAM between pictures" },
];

const REFUSED: { names: string[]; reason: string }[] = [
  {
    names: ["-ts", "--tensor-split", "-sm", "--split-mode", "-mg", "--main-gpu", "-dev"],
    reason: "Moraine uses one GPU, which CUDA_VISIBLE_DEVICES picks",
  },
  {
    names: ["-nkvo", "--no-kv-offload"],
    reason: "the KV cache stays on the GPU; --kv q8 shrinks it",
  },
  { names: ["--lora", "--lora-scaled"], reason: "merge the adapter into the model first" },
  { names: ["--embedding", "--embeddings", "--rerank"], reason: "Moraine only generates text" },
  { names: ["--context-shift"], reason: "a prompt that does not fit is refused, never shortened" },
  { names: ["-hft", "--hf-token"], reason: "put the token in HF_TOKEN" },
];

const mistake = (message: string) => new EngineError("invalid-option", message);

export function ourNameFor(name: string): string | undefined {
  return Object.keys(RENAMED).find((ours) => RENAMED[ours].includes(name));
}

/** The arguments of a command that takes a model, in Moraine's spelling. */
export function translateLlamaFlags(
  command: Command,
  args: readonly string[],
  log: (line: string) => void,
): string[] {
  const unread = [...args];
  const translated: string[] = [];
  const kvTypes = new Set<string>();
  const hub: { repository?: string; file?: string } = {};

  for (let word; (word = unread.shift()) !== undefined;) {
    if (word === "--") {
      translated.push(word, ...unread);
      break;
    }
    const [name, joined] = splitFlag(word);
    const takeValue = (): string => {
      const value = joined ?? unread.shift();
      if (value === undefined) throw mistake(`${name} needs a value`);
      return value;
    };
    const own = findOption(command, name);
    const ours = own ? own.long : ourNameFor(name);
    const notNeeded = NOT_NEEDED.find(({ names }) => names.includes(name));
    const refused = REFUSED.find(({ names }) => names.includes(name));

    if (own && !own.required) translated.push(word);
    else if (ours) translated.push(...rename(command, name, ours, takeValue()));
    else if (name === "--no-mmproj") translated.push("--mmproj=off");
    else if (MODEL.includes(name)) translated.push(takeValue());
    else if (REPOSITORY.includes(name)) hub.repository = takeValue();
    else if (REPOSITORY_FILE.includes(name)) hub.file = takeValue();
    else if (KV_TYPE.includes(name)) kvTypes.add(takeValue());
    else if (refused) throw mistake(`${name} is not supported: ${refused.reason}`);
    else if (!notNeeded) translated.push(word);
    else {
      const value = notNeeded.value?.test(joined ?? unread[0] ?? "") ? takeValue() : undefined;
      if (GPU_LAYERS.includes(name) && value === "0") translated.push("--device=cpu");
      else log(`${name} is not needed: ${notNeeded.reason}.`);
    }
  }
  return [...kvFlag([...kvTypes]), ...hubModel(hub), ...translated];
}

function rename(command: Command, name: string, ours: string, value: string): string[] {
  if (!findOption(command, ours)) {
    throw mistake(`${name} means ${ours}, which "moraine ${command.name()}" does not have`);
  }
  if (ours === "--context" && value === "0") {
    throw mistake(`${name} needs a number of tokens; "moraine inspect" shows the model's own`);
  }
  // There, -1 asks for the default. Here, --seed -1 is a seed like any other.
  const mayBeDefault = name !== ours || ["--max-tokens", "--threads", "--parallel"].includes(ours);
  return mayBeDefault && value === "-1" ? [] : [`${ours}=${value}`];
}

function kvFlag(types: readonly string[]): string[] {
  if (types.length === 0) return [];
  if (types.length === 1 && Object.hasOwn(KV_TYPES, types[0]))
    return [`--kv=${KV_TYPES[types[0]]}`];
  throw mistake("-ctk and -ctv take one type for both keys and values: f16, q8_0 or f32");
}

/** The hub's address keeps a local folder of the same name from being taken for the model. */
function hubModel({ repository, file }: { repository?: string; file?: string }): string[] {
  if (repository === undefined) {
    if (file === undefined) return [];
    throw mistake("--hf-file needs --hf-repo");
  }
  const name = parseModelName(repository);
  const quant = file ?? name.quant;
  return [`hf.co/${name.repository}${quant ? `:${quant}` : ""}`];
}
