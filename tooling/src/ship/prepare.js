// npm runs this when it installs the repository from git, and then packs bin/ and bundle/.
// pnpm runs it too, on every install of a checkout, which needs no bundle.

import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";

if (!process.env.npm_config_user_agent?.startsWith("pnpm/")) {
  const { packageManager } = JSON.parse(readFileSync("package.json", "utf8"));
  // The outer npm passes down where it installs to, which is not where the inner ones should.
  const inherited = Object.entries(process.env).filter(
    ([name]) => !/^npm_config_(global|location|omit|prefix)$/i.test(name),
  );
  // With CI set, pnpm replaces npm's node_modules without asking.
  const env = { ...Object.fromEntries(inherited), CI: "true" };
  for (const command of ["install --frozen-lockfile --prod=false", "run bundle"]) {
    const args = ["-y", packageManager, ...command.split(" ")];
    const { status } = spawnSync("npx", args, { env, stdio: "inherit" });
    if (status !== 0) process.exit(status ?? 1);
  }
}
