// Times a server's /health from a process of its own, where no other client's work delays it.
// Any message from the parent ends it, and is answered with the milliseconds of each check.

import { setTimeout as sleep } from "node:timers/promises";

const url = `${process.argv[2]}/health`;
const stopped = new AbortController();
process.once("message", () => stopped.abort());

async function check(): Promise<number> {
  const asked = performance.now();
  const response = await fetch(url);
  if (!response.ok) throw new Error(`/health answered ${response.status}`);
  await response.text();
  return performance.now() - asked;
}

await check();
process.send?.("ready");
const times: number[] = [];
while (!stopped.signal.aborted) {
  times.push(await check());
  await sleep(20);
}
process.send?.(times);
