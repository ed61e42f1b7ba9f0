// `moraine pull`, `list` and `rm`: the downloaded models.

import { Command, Option } from "commander";
import { formatSize } from "../../pull/errors.ts";
import { pullModel } from "../../pull/pull.ts";
import { defaultFolder, removeModel, storedModels } from "../../pull/store.ts";
import { formatTable } from "../format.ts";
import { fetchWith, folderFlag, type ModelFlags } from "../models.ts";
import type { Terminal } from "../terminal.ts";

export function pullCommand(terminal: Terminal): Command {
  return new Command("pull")
    .description("download a model from Hugging Face, or check and update it")
    .argument("<model>", "OWNER/REPO[:QUANT]")
    .addOption(folderFlag())
    .addOption(
      new Option("--mmproj <mode>", "off leaves its image projector").choices(["auto", "off"]),
    )
    .addHelpText("after", "\nHF_TOKEN opens private and gated models. HF_ENDPOINT names a mirror.")
    .action(async (name: string, flags: ModelFlags) => {
      using interruption = terminal.interruption();
      terminal.print(await fetchWith(pullModel, terminal, name, flags, interruption));
    });
}

export function listCommand(terminal: Terminal): Command {
  return new Command("list")
    .alias("ls")
    .description("list the downloaded models")
    .addOption(folderFlag())
    .option("--json", "print them as JSON, with their files")
    .action(async ({ dir = defaultFolder(), json }: ModelFlags & { json?: boolean }) => {
      const models = await storedModels(dir);
      if (json) return terminal.printJson(models);
      if (models.length === 0) return terminal.log(`There are no models in ${dir}.`);
      const rows = models.map(({ name, bytes, complete }) => [
        name,
        formatSize(bytes),
        complete ? "" : "unfinished",
      ]);
      terminal.print(formatTable(rows, "lrl"));
    });
}

export function rmCommand(terminal: Terminal): Command {
  return new Command("rm")
    .description("delete a downloaded model")
    .argument("<model>", "OWNER/REPO[:QUANT]")
    .addOption(folderFlag())
    .action(async (given: string, { dir }: ModelFlags) => {
      const { name, bytes } = await removeModel(given, dir);
      terminal.print(`Deleted ${name} (${formatSize(bytes)}).`);
    });
}
