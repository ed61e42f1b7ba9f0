// `moraine pull`: download a model, and print the path to open.

import { Command } from "commander";
import type { PullProgress } from "../../pull/download.ts";
import { formatSize, PullError } from "../../pull/errors.ts";
import { pullModel } from "../../pull/pull.ts";
import type { Terminal } from "../terminal.ts";

export function pullCommand(terminal: Terminal): Command {
  return new Command("pull")
    .description("download a model from Hugging Face, or resume its download")
    .argument("<model>", "OWNER/REPO[:QUANT]")
    .option("--dir <folder>", "where OWNER/REPO goes (default: ~/.cache/moraine)")
    .addHelpText("after", "\nHF_TOKEN opens private and gated models. HF_ENDPOINT names a mirror.")
    .action(async (model: string, flags: { dir?: string }, command: Command) => {
      using interruption = terminal.interruption();
      const { signal } = interruption;
      try {
        const onProgress = showProgress(terminal);
        terminal.print(await pullModel(model, { folder: flags.dir, signal, onProgress }));
      } catch (error) {
        signal.throwIfAborted();
        if (!(error instanceof PullError)) throw error;
        terminal.clearProgress();
        command.error(`error: ${error.message}`);
      }
    });
}

/** A line for each file, which a log keeps too, and a bar below it. */
function showProgress(terminal: Terminal): (progress: PullProgress) => void {
  let step: { title: string; bar: (done: number, total: number) => void } | undefined;
  return ({ phase, file, done, total }) => {
    const verb = phase === "checking" ? "Checking" : "Downloading";
    const title = `${verb} ${file} (${formatSize(total)})`;
    if (step?.title !== title) {
      terminal.log(title);
      step = { title, bar: terminal.progress(verb) };
    }
    step.bar(done, total);
  };
}
