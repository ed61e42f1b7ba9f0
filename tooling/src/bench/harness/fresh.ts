// Runs one task in a fresh process, so that it inherits no cache and its memory is its own.

import { fork } from "node:child_process";
import { watchMemory, type Peaks } from "./memory.ts";

/**
 * An exported generator function, with the URL of its module. It need not dispose of what it
 * loads: its process is measured once more, and then killed.
 */
export interface Task<Job, Result> {
  module: string;
  run: (job: Job) => AsyncGenerator<Result, void>;
}

export interface Order {
  module: string;
  name: string;
  job: unknown;
}

export type Answer<Result> = { result: Result } | { error: string } | { done: true };

/** Hands over each result as it comes, and settles when the process has freed its memory. */
export async function runFresh<Job, Result>(
  { module, run }: Task<Job, Result>,
  job: Job,
  limitSeconds: number,
  onResult: (result: Result) => void,
): Promise<Peaks> {
  const child = fork(new URL("fresh-main.ts", import.meta.url), {
    execArgv: ["--conditions=@moraine/source", "--import=tsx"],
  });
  const exited = new Promise((resolve) => child.on("exit", (code, kill) => resolve(code ?? kill)));
  const stopWatching = watchMemory(child.pid);
  let timer: NodeJS.Timeout | undefined;
  const failure = await new Promise<string | undefined>((end) => {
    timer = setTimeout(end, 1000 * limitSeconds, `not finished after ${limitSeconds} s`);
    void exited.then((status) => end(`its process ended with ${String(status)}`));
    child.on("message", (answer: Answer<Result>) => {
      if ("result" in answer) onResult(answer.result);
      else end("error" in answer ? answer.error : undefined);
    });
    child.send({ module, name: run.name, job } satisfies Order);
  });
  clearTimeout(timer);
  const peaks = await stopWatching();
  child.kill("SIGKILL");
  await exited;
  if (failure !== undefined) throw new Error(failure);
  return peaks;
}
