// Damages small model files and runs each through loading and one token. Every case must either run
// or be refused with a typed error; a crash, a hang or a huge allocation is a failure.

import { mkdtemp, rm } from "node:fs/promises";
import { availableParallelism, tmpdir } from "node:os";
import { join } from "node:path";
import { Command, Option } from "commander";
import { atLeast } from "../flags.ts";
import type { Assignment } from "./attempt.ts";
import { supervise } from "./supervise.ts";

interface Flags {
  cases: number;
  first: number;
  seed: number;
  jobs: number;
  assignment?: string;
}

const PROGRESS_SECONDS = 60;

async function work(assignment: Assignment): Promise<void> {
  const { attemptAll } = await import("./attempt.ts");
  // Waiting for each report to leave means that a crash cannot lose the name of its case.
  await attemptAll(
    assignment,
    (report) => new Promise((sent) => process.send?.(report, () => sent())),
  );
  process.exit(0);
}

async function fuzz({ cases, first, seed, jobs }: Flags): Promise<void> {
  const folder = await mkdtemp(join(tmpdir(), "moraine-fuzz-"));
  const tally = { ran: 0, refused: 0, failed: 0 };
  const summary = () => `${tally.ran} ran, ${tally.refused} refused, ${tally.failed} failed`;
  const progress = setInterval(
    () => console.error(`So far, ${summary()}`),
    PROGRESS_SECONDS * 1000,
  );
  const shared = { seed, step: jobs, end: first + cases, folder };
  try {
    await Promise.all(
      Array.from({ length: jobs }, (_, job) =>
        supervise(process.argv[1], { ...shared, first: first + job }, tally),
      ),
    );
  } finally {
    clearInterval(progress);
    await rm(folder, { recursive: true, force: true });
  }
  console.log(summary());
  process.exitCode = tally.failed === 0 ? 0 : 1;
}

await new Command("fuzz")
  .description(
    "Run damaged model files through the engine. Repeat a case with --first N --cases 1.",
  )
  .option("--cases <n>", "how many files", atLeast(1), 100_000)
  .option("--first <n>", "the number of the first", atLeast(0), 0)
  .option("--seed <n>", "picks another series of files", atLeast(0), 0)
  .option("--jobs <n>", "processes", atLeast(1), availableParallelism())
  .addOption(new Option("--assignment <json>").hideHelp())
  .action((flags: Flags) =>
    flags.assignment ? work(JSON.parse(flags.assignment) as Assignment) : fuzz(flags),
  )
  .parseAsync();
