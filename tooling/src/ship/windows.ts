// Builds the two addons for Windows x64 with MinGW, and puts them beside those for Linux.

import { execFileSync } from "node:child_process";
import { copyFileSync, mkdirSync, realpathSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { ROOT } from "./tarballs.ts";

const TARGET = "x86_64-w64-mingw32";
export const WINDOWS_BUILDS = join(ROOT, ".cache/windows");

const run = (command: string, ...words: string[]): void =>
  void execFileSync(command, words, { stdio: ["ignore", "inherit", "inherit"] });

const folderOf = (name: string, from: string): string =>
  dirname(createRequire(join(realpathSync(from), "index.js")).resolve(`${name}/package.json`));

/** The simulator is for the tests. */
export function buildForWindows({ withSimulator = false } = {}): void {
  const engine = join(ROOT, "packages/engine");
  const headers = folderOf("node-api-headers", folderOf("cmake-js", engine));
  const imports = join(WINDOWS_BUILDS, "node_api.a");
  mkdirSync(WINDOWS_BUILDS, { recursive: true });
  run(`${TARGET}-dlltool`, "-d", join(headers, "def/node_api.def"), "-l", imports);

  for (const name of ["cuda-runtime", "engine"]) {
    const [source, build] = [join(ROOT, "packages", name), join(WINDOWS_BUILDS, name)];
    const settings = {
      CMAKE_SYSTEM_NAME: "Windows",
      CMAKE_SYSTEM_PROCESSOR: "AMD64",
      CMAKE_CXX_COMPILER: `${TARGET}-g++-posix`,
      CMAKE_BUILD_TYPE: "Release",
      CMAKE_JS_INC: `${join(headers, "include")};${folderOf("node-addon-api", source)}`,
      CMAKE_JS_LIB: imports,
    };
    const definitions = Object.entries(settings).map(([key, value]) => `-D${key}=${value}`);
    run("cmake", "--log-level=warning", "-S", source, "-B", build, ...definitions);
    const addon = name.replace("-", "_");
    run(
      "cmake",
      "--build",
      build,
      "--parallel",
      "2",
      ...(withSimulator ? [] : ["--target", addon]),
    );
    const file = `${addon}.win32.node`;
    copyFileSync(join(build, file), join(source, "build/Release", file));
  }
}
