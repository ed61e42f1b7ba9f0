// `moraine serve`: the HTTP server, from binding its port to freeing the model.

import { once } from "node:events";
import type { Engine, LoadOptions, SavingOptions } from "@moraine/engine";
import { Option, type Command } from "commander";
import { withDefaults } from "../../hosting/defaults.ts";
import { Standby } from "../../hosting/standby.ts";
import { DEFAULTS, type ServeOptions } from "../../options.ts";
import { type LoadProgress, serve } from "../../serve.ts";
import { integer, notEmpty, notNegative, positive, repeated } from "../flags.ts";
import { describePlan } from "../format.ts";
import { addSavingFlags, DEMO_NOTE, load, modelCommand, savingOptions } from "../loading.ts";
import { modelPaths } from "../models.ts";
import {
  addRequestFlags,
  generationOptions,
  type ReplyFlags,
  thinkingOptions,
} from "../replying.ts";
import { Exit, type Terminal } from "../terminal.ts";

interface ServeFlags extends ServeOptions, ReplyFlags, SavingOptions {
  alias?: string;
  idleSeconds?: number;
  allowOrigin?: string[];
  allowHost?: string[];
  drainSeconds: number;
}

/** A failed device may never finish freeing, and a supervisor is waiting to restart us. */
const FAILED_EXIT_MILLISECONDS = 10_000;

export function serveCommand(terminal: Terminal): Command {
  const command = modelCommand("serve", "serve the OpenAI and Anthropic APIs, and a page at /")
    .option("--host <address>", "where to listen", DEFAULTS.host)
    .option("--port <n>", "the port; 0 picks a free one", integer(0, 65_535), DEFAULTS.port)
    .addOption(
      new Option("--api-key <key>", "ask every request for this key").env("MORAINE_API_KEY"),
    )
    .option("--alias <name>", "the model's name in /v1/models and on the page", notEmpty)
    .addOption(
      new Option("--idle-seconds <n>", "unload the model after this long without a request")
        .argParser(positive)
        // Each load would start the trace anew.
        .conflicts("routingTrace"),
    )
    .option("--allow-keyless", "listen beyond loopback without a key")
    .option(
      "--allow-origin <origin>",
      "without a key, answer this web origin (repeatable)",
      repeated,
    )
    .option("--allow-host <name>", "without a key, answer under this name (repeatable)", repeated)
    .option("--max-queue <n>", "requests that may wait", integer(0), DEFAULTS.maxQueue)
    .option("--max-body-mib <n>", "the largest request", positive, DEFAULTS.maxBodyMib)
    .option("--drain-seconds <n>", "how long requests may run on after SIGTERM", notNegative, 60);
  return addRequestFlags(addSavingFlags(command))
    .addHelpText(
      "after",
      "\nThe flags for sampling, thinking and a reply's end are defaults: a request outranks them.",
    )
    .action((model: string | undefined, flags: ServeFlags) => run(terminal, model, flags));
}

async function run(
  terminal: Terminal,
  model: string | undefined,
  flags: ServeFlags,
): Promise<void> {
  const { log } = terminal;
  using interruption = terminal.interruption();
  const { signal } = interruption;
  let engine!: Engine;
  const server = await serve(
    async (report) => (engine = await host(terminal, model, flags, { signal, report })),
    { ...flags, allowOrigins: flags.allowOrigin, allowHosts: flags.allowHost, log },
  );
  if (model === undefined) log(DEMO_NOTE);
  log(`Serving ${engine.name} (${describePlan(engine.plan)}) at ${server.url}`);

  await Promise.race([signal.aborted || once(signal, "abort"), server.failed]);
  if (!engine.failure) log(`Stopping; requests get ${flags.drainSeconds} s to finish`);
  await server.close(
    AbortSignal.timeout(Math.min(Math.ceil(flags.drainSeconds * 1000), 2 ** 31 - 1)),
  );

  if (!engine.failure) return engine.dispose();
  log(`error: the device has failed: ${engine.failure.message}`);
  const timer = setTimeout(() => process.exit(1), FAILED_EXIT_MILLISECONDS);
  await Promise.allSettled([engine.dispose()]);
  clearTimeout(timer);
  throw new Exit(1);
}

/** Fetches and loads the model, as the engine that the server sees. */
async function host(
  terminal: Terminal,
  model: string | undefined,
  flags: ServeFlags,
  { signal, report }: { signal: AbortSignal; report: (progress: LoadProgress) => void },
): Promise<Engine> {
  const { alias, idleSeconds } = flags;
  const { path, ...companions } = await modelPaths(terminal, model, flags, {
    signal,
    onProgress: ({ phase, done, total }) => report({ phase, done, total }),
  });
  const defaults = {
    alias,
    generation: generationOptions(flags),
    thinking: thinkingOptions(flags),
  };
  const loadOnce = async (overrides: LoadOptions): Promise<Engine> => {
    const bar = terminal.progress("Loading");
    const onProgress = (done: number, total: number): void => {
      bar(done, total);
      report({ phase: "loading", done, total });
    };
    const options = { ...savingOptions(flags), onProgress, ...overrides };
    return withDefaults(await load(terminal, path, { ...flags, ...companions }, options), defaults);
  };

  const engine = await loadOnce({ signal });
  if (idleSeconds === undefined) return engine;
  // Clients were told this context, and a busy GPU must not turn into a silent move to the CPU.
  const same = { context: engine.contextLength, device: engine.plan.device };
  const reload = (signal: AbortSignal) => loadOnce({ ...same, signal });
  return new Standby(engine, { idleSeconds, reload, log: terminal.log });
}
