// The `moraine` command: its subcommands, and how a failure is told.

import { EngineError } from "@moraine/engine";
import { GgufError } from "@moraine/gguf";
import { Command, CommanderError } from "commander";
import { PullError } from "../pull/errors.ts";
import { benchCommand } from "./commands/bench.ts";
import { chatCommand } from "./commands/chat.ts";
import { connectCommand } from "./commands/connect.ts";
import { convertCommand } from "./commands/convert.ts";
import { doctorCommand } from "./commands/doctor.ts";
import { inspectCommand } from "./commands/inspect.ts";
import { logitsCommand } from "./commands/logits.ts";
import { planCommand } from "./commands/plan.ts";
import { listCommand, pullCommand, rmCommand } from "./commands/pull.ts";
import { runCommand } from "./commands/run.ts";
import { serveCommand } from "./commands/serve.ts";
import { describeVersion, putEverydayFlagsFirst } from "./help.ts";
import { takingNames } from "./models.ts";
import { findOption, readCommandLine, takesModel, toArguments } from "./settings/command-line.ts";
import { addConfigFlags, withConfig } from "./settings/config-file.ts";
import { translateLlamaFlags } from "./settings/llama-flags.ts";
import { Exit, type Host, Terminal } from "./terminal.ts";

const COMMANDS: ((terminal: Terminal) => Command)[] = [
  runCommand,
  chatCommand,
  serveCommand,
  connectCommand,
  pullCommand,
  listCommand,
  rmCommand,
  doctorCommand,
  (terminal) => takingNames(terminal, planCommand(terminal)),
  inspectCommand,
  benchCommand,
  convertCommand,
  logitsCommand,
];

/** Their messages name the cause. Any other error is a bug, and keeps its stack. */
const DEVICE_ERRORS = ["CudaError", "DeviceError"];

/** Runs one command line, and returns its exit code. */
export async function runProgram(args: readonly string[], host: Host): Promise<number> {
  const terminal = new Terminal(host);
  try {
    const program = createProgram(terminal);
    await program.parseAsync(await completeArguments(terminal, program, args), { from: "user" });
    return 0;
  } catch (error) {
    if (error instanceof CommanderError || error instanceof Exit) return error.exitCode;
    terminal.log(`error: ${describe(error)}`);
    return 1;
  } finally {
    terminal.clearProgress();
  }
}

function createProgram(terminal: Terminal): Command {
  const { stdout, stderr } = terminal.host;
  const program = new Command("moraine")
    .description("Huge mixture-of-experts models on one small GPU plus RAM")
    .option("-V, --version", "print the version, and the back ends of this build")
    .on("option:version", () => {
      terminal.print(describeVersion());
      throw new Exit(0);
    })
    .enablePositionalOptions()
    .exitOverride()
    .configureOutput({
      writeOut: (text) => stdout.write(text),
      writeErr: (text) => stderr.write(text),
    });
  for (const create of COMMANDS) {
    const command = addConfigFlags(create(terminal).copyInheritedSettings(program));
    if (findOption(command, "--context")) putEverydayFlagsFirst(command);
    program.addCommand(command);
  }
  return program;
}

/** Translates llama.cpp's flags, and adds those of the configuration file. */
async function completeArguments(
  terminal: Terminal,
  program: Command,
  args: readonly string[],
): Promise<readonly string[]> {
  const [name, ...given] = args;
  const command = program.commands.find((c) => [c.name(), ...c.aliases()].includes(name));
  if (!command) return args;
  const own = takesModel(command) ? translateLlamaFlags(command, given, terminal.log) : given;
  const line = readCommandLine(command, own);
  const wantsHelp = line.rest.includes("--help") || line.rest.includes("-h");
  return [name, ...toArguments(wantsHelp ? line : await withConfig(terminal, command, line))];
}

function describe(error: unknown): string {
  if (!(error instanceof Error)) return String(error);
  const explained =
    error instanceof EngineError ||
    error instanceof GgufError ||
    error instanceof PullError ||
    DEVICE_ERRORS.includes(error.name);
  return explained ? error.message : (error.stack ?? error.message);
}
