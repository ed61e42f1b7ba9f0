// `moraine convert`: a copy of a model with some tensors as Q8_0.

import { convertToQ8 } from "@moraine/gguf";
import { Command } from "commander";
import { folderFlag, modelPaths } from "../models.ts";
import type { Terminal } from "../terminal.ts";

export function convertCommand(terminal: Terminal): Command {
  return new Command("convert")
    .description("rewrite the matching tensors as Q8_0")
    .argument("<in>", "a GGUF file, or OWNER/REPO:QUANT on Hugging Face")
    .argument("<out>", "the one file to write")
    .requiredOption("--q8 <regex>", "the names of the tensors to rewrite")
    .addOption(folderFlag())
    .action(async (input: string, output: string, flags: { q8: string }) => {
      using interruption = terminal.interruption();
      const { signal } = interruption;
      const { path } = await modelPaths(terminal, input, flags, { signal });
      const progress = terminal.progress("Converting");
      const { converted, skipped } = await convertToQ8(path, output, flags.q8, {
        signal,
        onProgress: ({ done, total }) => progress(done, total),
      });
      for (const { name, reason } of skipped) terminal.log(`${name} is unchanged: ${reason}`);
      const count = `${converted.length} ${converted.length === 1 ? "tensor" : "tensors"}`;
      terminal.print(`Wrote ${output}, with ${count} rewritten as Q8_0.`);
    });
}
