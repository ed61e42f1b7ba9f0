// The `moraine` command: its subcommands, and how a failure is told.

import { EngineError } from "@moraine/engine";
import { GgufError } from "@moraine/gguf";
import { Command, CommanderError } from "commander";
import manifest from "../../package.json" with { type: "json" };
import { benchCommand } from "./commands/bench.ts";
import { chatCommand } from "./commands/chat.ts";
import { convertCommand } from "./commands/convert.ts";
import { doctorCommand } from "./commands/doctor.ts";
import { inspectCommand } from "./commands/inspect.ts";
import { logitsCommand } from "./commands/logits.ts";
import { planCommand } from "./commands/plan.ts";
import { pullCommand } from "./commands/pull.ts";
import { runCommand } from "./commands/run.ts";
import { serveCommand } from "./commands/serve.ts";
import { Exit, type Host, Terminal } from "./terminal.ts";

const COMMANDS: ((terminal: Terminal) => Command)[] = [
  runCommand,
  chatCommand,
  serveCommand,
  logitsCommand,
  planCommand,
  inspectCommand,
  convertCommand,
  pullCommand,
  benchCommand,
  doctorCommand,
];

/** Their messages name the cause. Any other error is a bug, and keeps its stack. */
const DEVICE_ERRORS = ["CudaError", "DeviceError"];

/** Runs one command line, and returns its exit code. */
export async function runProgram(args: readonly string[], host: Host): Promise<number> {
  const terminal = new Terminal(host);
  const program = new Command("moraine")
    .description("Huge mixture-of-experts models on one small GPU plus RAM")
    .version(manifest.version)
    .enablePositionalOptions()
    .exitOverride()
    .configureOutput({
      writeOut: (text) => host.stdout.write(text),
      writeErr: (text) => host.stderr.write(text),
    });
  for (const create of COMMANDS)
    program.addCommand(create(terminal).copyInheritedSettings(program));

  try {
    await program.parseAsync(args, { from: "user" });
    return 0;
  } catch (error) {
    if (error instanceof CommanderError || error instanceof Exit) return error.exitCode;
    terminal.log(`error: ${describe(error)}`);
    return 1;
  } finally {
    terminal.clearProgress();
  }
}

function describe(error: unknown): string {
  if (!(error instanceof Error)) return String(error);
  const explained =
    error instanceof EngineError ||
    error instanceof GgufError ||
    DEVICE_ERRORS.includes(error.name);
  return explained ? error.message : (error.stack ?? error.message);
}
