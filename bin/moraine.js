#!/usr/bin/env node
// Starts the command line of a checkout, or says what it lacks.

import { existsSync, readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";

const root = new URL("..", import.meta.url);
const cli = new URL("packages/server/dist/cli.js", root);

if (existsSync(cli) && existsSync(new URL("packages/server/node_modules", root))) {
  await import(cli.href);
} else {
  const { packageManager } = JSON.parse(readFileSync(new URL("package.json", root), "utf8"));
  const command = `npx -y ${packageManager} build`;
  console.error(`error: Moraine is not built yet; run "${command}" in ${fileURLToPath(root)}`);
  process.exitCode = 1;
}
