import { execFile } from "node:child_process";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { expect, onTestFinished, test, vi } from "vitest";
import { supervise } from "../src/fuzz/supervise.ts";

test("damaged files either run or get a typed error", async () => {
  const cli = fileURLToPath(new URL("../src/fuzz/cli.ts", import.meta.url));
  const node = ["--import=tsx", "--conditions=@moraine/source"];
  const args = [...node, cli, "--cases", "200", "--jobs", "1"];
  const { stdout } = await promisify(execFile)(process.execPath, args).catch((error) => error);
  expect(stdout).toMatch(/^[1-9]\d+ ran, [1-9]\d+ refused, 0 failed\n$/);
});

test("a process that dies is reported with its case, and the rest still run", async () => {
  const folder = await mkdtemp(join(tmpdir(), "moraine-fuzz-"));
  onTestFinished(() => rm(folder, { recursive: true }));
  const script = join(folder, "dies.mjs");
  await writeFile(
    script,
    `const send = (report) => new Promise((sent) => process.send(report, sent));
    const { first, end } = JSON.parse(process.argv[3]);
    for (let index = first; index < end; index++) {
      await send({ event: "started", index, changes: ["a change"] });
      if (index === 1) process.kill(process.pid, "SIGKILL");
      await send({ event: "ran" });
    }`,
  );
  const log = vi.spyOn(console, "log").mockImplementation(() => {});
  const tally = { ran: 0, refused: 0, failed: 0 };
  await supervise(script, { seed: 0, first: 0, step: 1, end: 4, folder }, tally);
  expect(tally).toEqual({ ran: 3, refused: 0, failed: 1 });
  expect(log.mock.calls).toEqual([["case 1 (a change): the process ended with SIGKILL"]]);
});
