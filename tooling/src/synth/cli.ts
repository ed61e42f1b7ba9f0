// The generator's command line.

import type { TensorType } from "@moraine/gguf";
import { Argument, Command, InvalidArgumentError, Option } from "commander";
import { runProgram } from "../flags.ts";
import { ARCHITECTURES } from "./architectures.ts";
import { PRESET_DIMS, type Dims, type Preset } from "./dims.ts";
import { planFiles } from "./files.ts";
import { DRAFT_PLACES, resolveSpec, type SyntheticOptions } from "./spec.ts";
import { PACKS } from "./type-mix.ts";
import { writeSyntheticModel, writeSyntheticProjector } from "./write.ts";

interface Flags extends Omit<SyntheticOptions, "preset" | "dims" | "types"> {
  set?: Partial<Dims>;
  layers?: number;
  pleRows?: number;
  f32?: true;
  expertType?: TensorType[];
  expertDownType?: TensorType[];
  denseType?: TensorType[];
  smallType?: TensorType[];
  pleType?: TensorType[];
  draftExpertType?: TensorType[];
  mmproj?: string;
  dryRun?: true;
}

function number(text: string): number {
  if (!/^\d+(\.\d+)?$/.test(text)) throw new InvalidArgumentError("Expected a number.");
  return Number(text);
}

function dimension(text: string, earlier: Partial<Dims> = {}): Partial<Dims> {
  const [, name, size] = /^(\w+)=(\d+)$/.exec(text) ?? [];
  if (!name) throw new InvalidArgumentError("Expected NAME=N.");
  return { ...earlier, [name]: Number(size) };
}

const typeList = (text: string) => text.toUpperCase().split(",");

function withoutGaps<T extends object>(object: T): Partial<T> {
  return Object.fromEntries(Object.entries(object).filter(([, v]) => v !== undefined)) as T;
}

function optionsOf(preset: Preset, flags: Flags): SyntheticOptions {
  const types = withoutGaps({
    dense: flags.denseType,
    experts: flags.expertType,
    expertsDown: flags.expertDownType,
    small: flags.smallType,
    pleTable: flags.pleType,
    draftExperts: flags.draftExpertType,
  });
  const floats = flags.f32 && { ...resolveSpec({ types: "F32" }).types, draft: "F32" as const };
  const dims = { ...withoutGaps({ layers: flags.layers, pleRows: flags.pleRows }), ...flags.set };
  return { ...flags, preset, dims, types: { ...floats, ...types } };
}

async function generate(preset: Preset, out: string, flags: Flags): Promise<void> {
  const options = optionsOf(preset, flags);
  if (flags.dryRun) {
    for (const { path, tensors, layout } of planFiles(out, resolveSpec(options))) {
      for (const [index, { name, shape, type }] of tensors.entries()) {
        console.log(path, name, shape.join("x"), type, layout.extents[index].bytes);
      }
    }
    return;
  }
  const start = performance.now();
  console.log(await writeSyntheticModel(out, options));
  const tokenWidth = resolveSpec(options).dims.embd;
  if (flags.mmproj) await writeSyntheticProjector(flags.mmproj, { preset, tokenWidth });
  console.error(`Written in ${((performance.now() - start) / 1000).toFixed(1)} s`);
}

const program = new Command("synth")
  .description("Write a GGUF model with seeded random weights, and print the path to open.")
  .addArgument(new Argument("<preset>").choices(Object.keys(PRESET_DIMS)))
  .argument("<out>", "the file to write")
  .addOption(new Option("--architecture <name>").choices(Object.keys(ARCHITECTURES)))
  .addOption(new Option("--pack <name>", "its types and shards").choices(Object.keys(PACKS)))
  .option("--seed <n>", "0 by default", number)
  .option("--layers <n>", "as --set layers=N", number)
  .option("--ple-rows <n>", "rows per hash head; the real model has 20000000", number)
  .option("--set <name=n>", `any of ${Object.keys(PRESET_DIMS.full).join(", ")}`, dimension)
  .option("--f32", "F32 wherever no other type is asked for")
  .option("--dense-type <types>", "a type, or several that the layers take in turn", typeList)
  .option("--expert-type <types>", "of the routed experts", typeList)
  .option("--expert-down-type <types>", "of their down matrices alone", typeList)
  .option("--draft-expert-type <types>", "of the draft block's experts", typeList)
  .option("--small-type <types>", "of hyper-connections, routers and the indexer", typeList)
  .option("--ple-type <types>", "of the n-gram table", typeList)
  .option("--merged", "down+inject, qkv+gate and beta+alpha as one tensor each")
  .option("--merged-experts", "the experts' gate+up as one tensor")
  .option("--fused-qkv", "q+k+v of an attention layer as one tensor")
  .option("--ssm-in", "DeltaNet's inputs as in the first files of qwen3next")
  .option("--ollama", "the names, keys and bundled tensors of Ollama's files")
  .option("--yarn <n>", "stretch the context so many times", number)
  .option("--tied-output", "use the embedding as the head")
  .option("--shards <n>", "2 puts the n-gram table apart; with more the first is bare", number)
  .addOption(new Option("--draft <place>", "the draft block").choices(DRAFT_PLACES))
  .option("--mmproj <file>", "also write an image projector for it")
  .option("--skew <x>", "how much routing repeats: 0 for tiny, 0.55 for full", number)
  .option("--workers <n>", "threads; every core by default", number)
  .option("--dry-run", "list the tensors and write nothing")
  .action(generate);

await runProgram(program);
