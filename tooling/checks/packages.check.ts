// Packs the built packages, installs each in an empty folder with only what it needs, and uses it
// there as its README says. npm fetches the other dependencies, so this needs a registry.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { publint } from "publint";
import ts from "typescript";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import {
  install,
  pack,
  PACKAGES,
  ROOT,
  tarballOf,
  withDependencies,
} from "../src/ship/tarballs.ts";

const VOLCANO = "The word volcano means";
/** What each package's README prints, and then its example. The server's README prints its URL. */
const OUTPUTS: Record<string, [readme: RegExp | string, example: RegExp | string]> = {
  gguf: [/^qwen4exp \d+/, "up.weight is Q8_0"],
  "cuda-runtime": ["7", "blocks arrived intact"],
  "expert-cache": ["device", "round 5: 100% hits"],
  "hyper-connection": [/Q8_0\nBF16/, "exact: true"],
  engine: [VOLCANO, /[1-9]\d* prompt tokens were cached/],
  server: [VOLCANO, VOLCANO],
};

const scratch = fs.mkdtempSync(join(tmpdir(), "moraine-packages-"));
const tarball = (name: string) => tarballOf(join(scratch, "tarballs"), name);
const homeOf = (name: string) => join(scratch, name);
const installed = (name: string, path = "") =>
  join(homeOf(name), "node_modules/@moraine", name, path);
const read = (path: string) => fs.readFileSync(path, "utf8");
const filesIn = (folder: string) => fs.readdirSync(folder, { recursive: true, encoding: "utf8" });

beforeAll(() => {
  pack(join(scratch, "tarballs"));
  for (const name of PACKAGES) install(homeOf(name), withDependencies(name).map(tarball));
}, 600_000);
afterAll(() => fs.rmSync(scratch, { recursive: true }));

async function run(cwd: string, command: string, ...args: string[]): Promise<string> {
  const env = { ...process.env, NODE_PATH: "" };
  return (await promisify(execFile)(command, args, { cwd, env })).stdout;
}

/** Starts a server, and asks it about volcanoes at the address that it prints. */
async function askServer(cwd: string, command: string, ...args: string[]): Promise<string> {
  const child = spawn(command, args, { cwd });
  const exited = once(child, "exit");
  onTestFinished(async () => void (child.kill(), await exited));
  let output = "";
  const url = await new Promise<string>((resolve, reject) => {
    for (const stream of [child.stdout, child.stderr]) {
      stream.on("data", (chunk) => {
        const found = /http:\/\/127\.0\.0\.1:\d+/.exec((output += chunk));
        if (found) resolve(found[0]);
      });
    }
    exited.then(() => reject(new Error(`the server ended: ${output}`)), reject);
  });
  expect(await (await fetch(url)).text()).toContain("<html");
  const messages = [{ role: "user", content: "What is a volcano?" }];
  const body = JSON.stringify({ messages, temperature: 0 });
  return (await fetch(`${url}/v1/chat/completions`, { method: "POST", body })).text();
}

/** Compiles a user's TypeScript against the installed declarations, and gives the script. */
function compile(name: string, sources: Record<string, string>): string[] {
  const paths = Object.entries(sources).map(([file, source]) => {
    fs.writeFileSync(join(homeOf(name), file), source);
    return join(homeOf(name), file);
  });
  const program = ts.createProgram(paths, {
    strict: true,
    target: ts.ScriptTarget.ES2022,
    module: ts.ModuleKind.NodeNext,
    lib: ["lib.es2023.d.ts", "lib.dom.d.ts", "lib.esnext.disposable.d.ts"],
    types: ["node"],
    typeRoots: [join(ROOT, "node_modules/@types")],
  });
  const ours = program.getSourceFiles().filter(({ fileName }) => {
    return paths.includes(fileName) || fileName.includes("/@moraine/");
  });
  const errors = ours.flatMap((file) => ts.getPreEmitDiagnostics(program, file));
  expect(errors.map((each) => ts.flattenDiagnosticMessageText(each.messageText, "\n"))).toEqual([]);
  program.emit();
  return paths.map((path) => path.replace(/\.ts$/, ".js"));
}

describe.for(PACKAGES)("%s", (name) => {
  test("carries its papers, and neither a script to install nor a path to the sources", () => {
    const manifest = JSON.parse(read(installed(name, "package.json")));
    expect(JSON.stringify(manifest)).not.toMatch(/workspace:|@moraine\/source|install":/);
    expect(read(installed(name, "LICENSE"))).toBe(read(join(ROOT, "LICENSE")));
    const notice = fs.existsSync(join(ROOT, "packages", name, "NOTICE")) ? ["NOTICE"] : [];
    expect(filesIn(installed(name))).toEqual(expect.arrayContaining(["README.md", ...notice]));
  });

  test("passes publint and arethetypeswrong", async () => {
    const bytes = new Uint8Array(fs.readFileSync(tarball(name))).buffer;
    expect((await publint({ pack: { tarball: bytes }, level: "warning" })).messages).toEqual([]);
    await run(ROOT, "node_modules/.bin/attw", tarball(name), "--profile=esm-only");
  });

  test("runs its README and its example", async () => {
    const [example] = filesIn(installed(name, "examples"));
    const [, snippet] = /```ts\n(.*?)```/s.exec(read(installed(name, "README.md")))!;
    const scripts = compile(name, {
      "readme.ts": snippet.replace("port: 8080", "port: 0"),
      "example.ts": read(installed(name, `examples/${example}`)),
    });
    fs.symlinkSync(installed("engine", "demo/demo.gguf"), join(homeOf(name), "model.gguf"));
    const runReadme = name === "server" ? askServer : run;
    expect(await runReadme(homeOf(name), process.execPath, scripts[0])).toMatch(OUTPUTS[name][0]);
    expect(await run(homeOf(name), process.execPath, scripts[1])).toMatch(OUTPUTS[name][1]);
  });
});

test("gguf brings no other package, and nothing native", () => {
  const files = filesIn(join(homeOf("gguf"), "node_modules"));
  expect(files.filter((file) => file.endsWith("/package.json"))).toEqual([
    "@moraine/gguf/package.json",
  ]);
  expect(files.filter((file) => /\.(node|so|wasm|fatbin)$/.test(file))).toEqual([]);
});

test("the engine carries every kernel that was built, and the credit for its data", () => {
  const built = fs.readdirSync(join(ROOT, "packages/engine/build/Release"));
  expect(filesIn(installed("engine", "build/Release"))).toEqual(built);
  expect(read(installed("engine", "NOTICE"))).toContain("The ggml authors");
  expect(read(installed("engine", "demo/NOTICE"))).toContain("Princeton University");
});

test("moraine-replay starts", async () => {
  const help = await run(homeOf("expert-cache"), "node_modules/.bin/moraine-replay", "--help");
  expect(help).toContain("--slots");
});

test("moraine runs the demo, serves it, and finds its addon", async () => {
  const command = [homeOf("server"), "node_modules/.bin/moraine"] as const;
  const ask = ["run", "-p", "What is a volcano?", "--temperature", "0"];
  expect(await run(...command, ...ask)).toContain(VOLCANO);
  expect(await run(...command, ...ask, "--cache-slots", "16", "--hc-host")).toContain(VOLCANO);
  expect(await askServer(...command, "serve", "--port", "0")).toContain(VOLCANO);
  expect(await run(...command, "doctor", "--pin-gib", "0")).toMatch(/CPU +\d+ threads/);
});
