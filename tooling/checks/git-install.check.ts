// Installs the last commit from git, as a user would. It builds everything, so it takes minutes.

import { execFile } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { promisify } from "node:util";
import { expect, onTestFinished, test } from "vitest";
import { ROOT } from "../src/ship/tarballs.ts";

test("an install from git runs the demo", { timeout: 1_800_000 }, async () => {
  const cwd = mkdtempSync(join(tmpdir(), "moraine-git-"));
  onTestFinished(() => rmSync(cwd, { recursive: true }));
  // A user's shell has none of the variables that pnpm gives to a script.
  const env = Object.fromEntries(
    Object.entries(process.env).filter(([name]) => !/^(p?npm_|NODE_PATH)/.test(name)),
  );
  const run = (command: string, ...args: string[]) =>
    promisify(execFile)(command, args, { cwd, env });

  await run("npm", "install", "--prefix=.", "--allow-git=root", `git+${pathToFileURL(ROOT).href}`);
  const ask = ["run", "-p", "What is a volcano?", "--temperature", "0"];
  const { stdout } = await run("node_modules/.bin/moraine", ...ask);
  expect(stdout).toContain("The word volcano means");
});
