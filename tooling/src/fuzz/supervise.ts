// Keeps a fuzzing process going: notices a crash or a hang, records the case, and starts another.

import { fork } from "node:child_process";
import { once } from "node:events";
import type { Assignment, Report } from "./attempt.ts";

export interface Tally {
  ran: number;
  refused: number;
  failed: number;
}

const HANG_SECONDS = 60;

/** `script` is forked with the assignment as JSON after `--assignment`. */
export async function supervise(
  script: string,
  assignment: Assignment,
  tally: Tally,
): Promise<void> {
  for (let { first } = assignment; first < assignment.end;) {
    first = (await runChild(script, { ...assignment, first }, tally)) + assignment.step;
  }
}

/** Gives the last case that the process started. */
async function runChild(script: string, assignment: Assignment, tally: Tally): Promise<number> {
  const child = fork(script, ["--assignment", JSON.stringify(assignment)]);
  let current: Extract<Report, { event: "started" }> | undefined;
  let isOpen = false;

  function fail(cause: string): void {
    isOpen = false;
    tally.failed++;
    console.log(`case ${current?.index} (${current?.changes.join("; ")}): ${cause}`);
  }

  const watchdog = setTimeout(() => {
    if (current) fail(`no answer in ${HANG_SECONDS} s`);
    child.kill("SIGKILL");
  }, HANG_SECONDS * 1000);

  child.on("message", (report: Report) => {
    watchdog.refresh();
    isOpen = report.event === "started";
    if (report.event === "started") current = report;
    else if (report.event === "failed") fail(report.cause);
    else tally[report.event]++;
  });

  const [code, signal] = (await once(child, "close")) as [number | null, string | null];
  clearTimeout(watchdog);
  if (!current) throw new Error("The undamaged samples do not run.");
  // A crash can also come between two cases, from work that the first left behind.
  if (isOpen || (code !== 0 && !child.killed)) fail(`the process ended with ${signal ?? code}`);
  return current.index;
}
