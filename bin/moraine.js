#!/usr/bin/env node
// Starts the command line of a checkout or of an install from git, or says what it lacks.

import { existsSync, readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";

const root = new URL("..", import.meta.url);
const has = (path) => existsSync(new URL(path, root));

const inCheckout = has("packages") || !root.pathname.includes("/node_modules/");
const server = inCheckout ? "packages/server" : "bundle/node_modules/@moraine/server";

if (has(`${server}/dist/cli.js`) && (!inCheckout || has(`${server}/node_modules`))) {
  await import(new URL(`${server}/dist/cli.js`, root).href);
} else {
  const { packageManager } = JSON.parse(readFileSync(new URL("package.json", root), "utf8"));
  const remedy = inCheckout
    ? `run "npx -y ${packageManager} build" in ${fileURLToPath(root)}`
    : "install it again, and let npm run its prepare script";
  console.error(`error: Moraine is not built yet; ${remedy}`);
  process.exitCode = 1;
}
