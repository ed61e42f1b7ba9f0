// `pnpm kit`: packs into .kit/ what an offline GPU host needs beside the tracked files. run.sh
// unpacks it there. Node and each package are compressed once and cached: xz streams, and tar
// archives read with --ignore-zeros, can simply be joined.

import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import * as fs from "node:fs";
import { join, resolve } from "node:path";
import { Command } from "commander";
import { installAll } from "../ship/tarballs.ts";
import { neededModules } from "./modules.ts";

const KIT = ".kit";
const CACHE = ".cache/kit-parts";
const INSTALLED = ".cache/installed";
const LEFT_OUT = ["*.map", "*.d.ts", "*.d.mts", "*.d.cts", "*.md", "gitRelease.bundle"];
/** Its filter for machine code saves megabytes on Node and the other binaries. */
const XZ = `xz ${process.arch === "x64" ? "--x86" : ""} --lzma2=preset=6,dict=32MiB`;

function shell(script: string, ...parameters: string[]): Buffer {
  return execFileSync("bash", ["-euo", "pipefail", "-c", script, "kit", ...parameters], {
    maxBuffer: 2 ** 30,
    stdio: ["ignore", "pipe", "inherit"],
  });
}

function cached(key: string, make: () => Buffer): Buffer {
  const path = join(CACHE, createHash("sha256").update(key).digest("hex"));
  if (!fs.existsSync(path)) {
    fs.writeFileSync(`${path}.partial`, make());
    fs.renameSync(`${path}.partial`, path);
  }
  return fs.readFileSync(path);
}

function packNode(): Buffer {
  return cached(`node ${process.version} ${process.arch}`, () => {
    console.error("Compressing Node and the packages. This takes minutes, the first time only.");
    const script = `strip -o "$2" "$1" && ${XZ} < "$2" && rm "$2"`;
    return shell(script, process.execPath, join(CACHE, "node"));
  });
}

function packPackage(folder: string): Buffer {
  const parameters = [...LEFT_OUT.map((pattern) => `--exclude=${pattern}`), folder];
  return cached(parameters.join(" "), () => shell(`tar -c "$@" | ${XZ}`, ...parameters));
}

function builtFiles(workspace: string): string[] {
  const release = join(workspace, "build", "Release");
  const names = fs.existsSync(release) ? fs.readdirSync(release) : [];
  const native = names.filter((name) => /^\w+\.(node|so|fatbin)$/.test(name));
  const folders = [join(workspace, "dist"), join(workspace, "node_modules", ".bin")];
  return [...native.map((name) => join(release, name)), ...folders.filter(fs.existsSync)];
}

/** An install of the tarballs. The demo model is a tracked file, and need not travel twice. */
function packInstall(): Buffer {
  installAll(INSTALLED);
  const excludes = [...LEFT_OUT, "*.ts", "demo.gguf"].map((pattern) => `--exclude=${pattern}`);
  const archive = shell('tar -c "$@" | xz -3 -T0', ...excludes, "-C", INSTALLED, ".");
  fs.rmSync(INSTALLED, { recursive: true });
  return archive;
}

const { build, installed } = new Command("pnpm kit")
  .description("Pack Node, the builds and the tests' packages for an offline GPU host")
  .option("--no-build", "pack the builds as they are")
  .option("--installed", "also pack an install of the tarballs, for the stage of that name")
  .parse()
  .opts<{ build: boolean; installed?: boolean }>();

process.chdir(resolve(import.meta.dirname, "../../.."));
if (build) shell("pnpm build >&2");
for (const folder of [KIT, CACHE]) fs.mkdirSync(folder, { recursive: true });

const workspaces = [
  ".",
  "tooling",
  ...fs.readdirSync("packages").map((name) => join("packages", name)),
];
const { packages, links } = neededModules(process.cwd(), workspaces);
const parts = {
  "node.xz": packNode(),
  "packages.tar.xz": Buffer.concat(packages.map(packPackage)),
  "builds.tar.xz": shell('tar -c "$@" | xz -2 -T0', ...links, ...workspaces.flatMap(builtFiles)),
  ...(installed && { "installed.tar.xz": packInstall() }),
};
// An older one would pass for this build's.
fs.rmSync(join(KIT, "installed.tar.xz"), { force: true });
for (const [name, bytes] of Object.entries(parts)) {
  fs.writeFileSync(join(KIT, name), bytes);
  console.log(`${(bytes.length / 2 ** 20).toFixed(1).padStart(6)} MiB  ${join(KIT, name)}`);
}
