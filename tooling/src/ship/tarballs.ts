// Packs the built packages, and installs the tarballs as a user would.

import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";

export const ROOT = resolve(import.meta.dirname, "../../..");
export const PACKAGES = fs.readdirSync(join(ROOT, "packages"));

interface Manifest {
  version: string;
  dependencies?: Record<string, string>;
}

function manifestOf(name: string): Manifest {
  return JSON.parse(fs.readFileSync(join(ROOT, "packages", name, "package.json"), "utf8"));
}

/** A package, and all of ours that it needs. */
export function withDependencies(name: string): string[] {
  const below = Object.keys(manifestOf(name).dependencies ?? {})
    .filter((id) => id.startsWith("@moraine/"))
    .flatMap((id) => withDependencies(id.slice("@moraine/".length)));
  return [...new Set([name, ...below])];
}

export function tarballOf(folder: string, name: string): string {
  return resolve(folder, `moraine-${name}-${manifestOf(name).version}.tgz`);
}

function run(cwd: string, command: string, ...args: string[]): void {
  execFileSync(command, args, { cwd, stdio: ["ignore", "ignore", "inherit"] });
}

function makeEmpty(folder: string): void {
  fs.rmSync(folder, { recursive: true, force: true });
  fs.mkdirSync(folder, { recursive: true });
}

/** Empties the folder first. Only pnpm applies `publishConfig` and resolves `workspace:^`. */
export function pack(folder: string): void {
  makeEmpty(folder);
  run(ROOT, "pnpm", "--filter=./packages/*", "pack", "--pack-destination", resolve(folder));
}

/** Empties the folder first. One command takes all tarballs, or npm would look for them online. */
export function install(folder: string, tarballs: readonly string[]): void {
  makeEmpty(folder);
  fs.writeFileSync(join(folder, "package.json"), '{ "private": true, "type": "module" }\n');
  const flags = ["--ignore-scripts", "--no-save", "--no-audit", "--no-fund", "--prefer-offline"];
  run(folder, "npm", "install", "--prefix=.", "--loglevel=error", ...flags, ...tarballs);
}

/** Packs every package as it is built, and installs them all in the folder. */
export function installAll(folder: string): void {
  const packed = fs.mkdtempSync(join(tmpdir(), "moraine-tarballs-"));
  try {
    pack(packed);
    const tarballs = PACKAGES.map((name) => tarballOf(packed, name));
    install(folder, tarballs);
  } finally {
    fs.rmSync(packed, { recursive: true });
  }
}
