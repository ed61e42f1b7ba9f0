// The process that `runFresh` starts.

import type { Answer, Order, Task } from "./fresh.ts";

const answer = (message: Answer<unknown>): void => void process.send?.(message);

async function carryOut({ module, name, job }: Order): Promise<void> {
  const tasks = (await import(module)) as Record<string, Task<unknown, unknown>["run"]>;
  for await (const result of tasks[name](job)) answer({ result });
}

process.on("disconnect", () => process.kill(process.pid, "SIGKILL"));
process.on("message", (order: Order) => {
  carryOut(order).then(
    () => answer({ done: true }),
    (error: unknown) => answer({ error: String(error) }),
  );
});
