// What `--help` puts first, and what `--version` says.

import { describeBuild } from "@moraine/engine";
import { type Command, Help, type HelpConfiguration } from "commander";
import manifest from "../../package.json" with { type: "json" };

const EVERYDAY_HEADING = "Everyday options:";
const EVERYDAY =
  /^(prompt|prompt-file|image|system|max-tokens|(no-)?think|temperature|context|v?ram-gib|host|port|api-key|alias|idle-seconds)$/;

/** For a command that loads a model, and so has dozens of flags. */
export function putEverydayFlagsFirst(command: Command): void {
  for (const option of command.options) {
    if (EVERYDAY.test(option.name())) option.helpGroup(EVERYDAY_HEADING);
  }
  const groupItems: HelpConfiguration["groupItems"] = (all, visible, groupOf) => {
    const groups = [...Help.prototype.groupItems(all, visible, groupOf)];
    const rank = (heading: string) => (heading === EVERYDAY_HEADING ? 0 : 1);
    return new Map(groups.sort(([a], [b]) => rank(a) - rank(b)));
  };
  command
    .configureHelp({ groupItems })
    .addHelpText("after", "\nllama.cpp's spellings work too, such as -m, -hf, -c, -t and --temp.");
}

/** The first line is the bare version, for scripts. */
export function describeVersion(): string {
  const { cpu, kernels } = describeBuild();
  return [
    manifest.version,
    `CPU: ${"error" in cpu ? `unusable (${cpu.error})` : cpu.instructionSets.join(", ")}`,
    `CUDA: ${kernels.join(", ") || "not built"}`,
  ].join("\n");
}
