import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { readdirSync } from "node:fs";
import { copyFile, mkdir, mkdtemp, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text as readAll } from "node:stream/consumers";
import { promisify } from "node:util";
import { DEMO_MODEL } from "@moraine/engine";
import { afterAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { runProgram } from "../../src/cli/program.ts";
import { Terminal } from "../../src/cli/terminal.ts";
import { fakeHost, moraine } from "./host.ts";

const ROOT = join(import.meta.dirname, "../../../..");
const SMALL = ["--device", "cpu", "--threads", "1", "--context", "256"];
const QUESTION = "What is a volcano?";

const folder = await mkdtemp(join(tmpdir(), "moraine-cli-"));
afterAll(() => rm(folder, { recursive: true }));
const demo = await readFile(DEMO_MODEL);

async function file(name, content) {
  await writeFile(join(folder, name), content);
  return join(folder, name);
}

async function json(args, input?) {
  const { code, stdout, stderr } = await moraine([...args, "--json"], input);
  expect(code, stderr).toBe(0);
  return JSON.parse(stdout);
}

const run = (args, input?) => json(["run", ...SMALL, ...args], input);

describe("run", () => {
  test("prints the answer alone on stdout", async () => {
    const { code, stdout, stderr } = await moraine(["run", ...SMALL, "-p", QUESTION]);
    expect(code).toBe(0);
    expect(stdout).toMatch(/^The word volcano means .* erupt\.\n$/);
    expect(stderr).toContain("demo model");
  });

  test("gives tokens and statistics as JSON, and a seed repeats them", async () => {
    const args = ["-p", "The", "--raw", "-n", "20", "--ignore-eos", "--temperature", "3", "--seed"];
    const first = await run([...args, "1"]);
    const count = expect.any(Number);
    expect(first.tokens).toHaveLength(20);
    expect(first.stats).toMatchObject({
      promptTokensPerSecond: count,
      decodeTokensPerSecond: count,
      cache: { slots: count, hits: count, misses: count, exchanges: count, hostCopyBytes: count },
      hc: { stagedBytes: count },
      draft: { offered: count, accepted: count },
    });
    expect((await run([...args, "1"])).tokens).toEqual(first.tokens);
    expect((await run([...args, "2"])).tokens).not.toEqual(first.tokens);
  });

  test("reads the same prompt from a flag, a pipe and Windows files", async () => {
    const text = `Hello.\n${QUESTION}`;
    const windows = `\ufeff${text.replace("\n", "\r\n")}`;
    const answer = async (args, input?) => {
      const { tokens, usage } = await run(["-n", "8", "--temperature", "0", ...args], input);
      return { tokens, usage };
    };
    const expected = await answer(["-p", text]);
    expect(await answer([], text)).toEqual(expected);
    expect(await answer(["-f", await file("8.txt", windows)])).toEqual(expected);
    expect(await answer(["-f", await file("16.txt", Buffer.from(windows, "utf16le"))])).toEqual(
      expected,
    );
  });

  test("holds the model to a schema", async () => {
    const schema = { properties: { hot: { type: "boolean" } }, required: ["hot"] };
    const path = await file("schema.json", JSON.stringify(schema));
    const { text } = await run(["-p", QUESTION, "--json-schema", path]);
    expect(JSON.parse(text)).toEqual({ hot: expect.any(Boolean) });
  });

  test("stops at Ctrl-C", async () => {
    const { host, output } = fakeHost();
    host.once("stdout", () => host.emit("SIGINT"));
    expect(await runProgram(["run", ...SMALL, "-p", QUESTION], host)).toBe(130);
    expect(output.stdout).not.toContain("erupt");
  });
});

test("chat answers each line", async () => {
  const input = `${QUESTION}\r\n\nWhat is a glacier?\n/new\n/exit\n${QUESTION}\n`;
  const { code, stdout } = await moraine(["chat", ...SMALL, "--temperature", "0"], input);
  expect(code).toBe(0);
  expect(stdout).toMatch(/^.*volcano means.*\n.*glacier means.*\n$/);
});

test("chat answers a mistyped command with the right ones, on a terminal", async () => {
  const { host, output } = fakeHost("/quit\n");
  Object.assign(host.stdin, { isTTY: true });
  expect(await runProgram(["chat", ...SMALL], host)).toBe(0);
  expect([output.stdout, output.stderr.match(/\/exit/g)?.length]).toEqual(["", 2]);
});

test("Ctrl-C clears a half-typed line, and keeps the chat", async () => {
  const { host, output } = fakeHost(`What is a gla\x03${QUESTION}\r`, true);
  Object.assign(host.stdin, { isTTY: true });
  const args = ["chat", ...SMALL, "--temperature", "0", "--no-history"];
  expect(await runProgram(args, host)).toBe(0);
  expect(output.stdout).toMatch(/^The word volcano means/);
});

test("after one signal, the next of either kind is left to end the process", () => {
  const { host } = fakeHost();
  using interruption = new Terminal(host).interruption();
  host.emit("SIGTERM");
  expect(interruption.signal.reason.exitCode).toBe(143);
  expect(host.listenerCount("SIGINT")).toBe(0);
});

test.for(["convert", "logits"])("a hang-up during %s leaves no partial file", async (command) => {
  const out = await mkdtemp(join(folder, "hang-up-"));
  const target = join(out, "result");
  const { host } = fakeHost();
  // The file is open by the time that there is progress to show.
  const progress = vi.spyOn(Terminal.prototype, "progress").mockReturnValue(() => {
    expect(readdirSync(out)).toEqual([expect.stringMatching(/\.partial$/)]);
    // The terminal and its shell each send one, and without a listener either ends the process.
    expect([host.emit("SIGHUP"), host.emit("SIGHUP")]).toEqual([true, true]);
  });
  onTestFinished(() => progress.mockRestore());
  const args =
    command === "convert"
      ? [DEMO_MODEL, target, "--q8", "hc_"]
      : [...SMALL, "--tokens", "1,2,3", "--out", target];
  expect(await runProgram([command, ...args], host)).toBe(129);
  expect(readdirSync(out)).toEqual([]);
});

test("logits writes a row for each token, from a list or a file", async () => {
  const logits = async (tokens) => {
    const out = join(folder, "logits.f32");
    const args = ["logits", DEMO_MODEL, ...SMALL, "--tokens", tokens, "--out", out, "--batch", "1"];
    expect((await moraine(args)).code).toBe(0);
    return new Float32Array(new Uint8Array(await readFile(out)).buffer);
  };
  const rows = await logits("5,6,7");
  expect(rows).toHaveLength(3 * 2048);
  expect(rows.every(Number.isFinite)).toBe(true);
  expect(rows.subarray(0, 2048)).not.toEqual(rows.subarray(2048, 4096));
  expect(await logits(`@${await file("tokens.txt", "\ufeff5,\r\n6\r\n")}`)).toEqual(
    rows.subarray(0, 4096),
  );
});

test("plan needs no GPU, and takes the loading flags", async () => {
  const args = ["plan", "--vram-gib", "4", "--context", "512"];
  expect(await json(args)).toMatchObject({ device: "cuda", contextLength: 512 });
  expect((await moraine(args)).stdout).toMatch(/^CUDA, context 512.*\n\nVRAM +[\d.]+ .iB\n/);
});

test("inspect shows what convert did", async () => {
  const out = join(folder, "converted.gguf");
  const { name } = (await json(["inspect"])).tensors.find(
    (tensor) => tensor.type === "BF16" && tensor.shape[0] % 32 === 0,
  );
  expect((await moraine(["convert", DEMO_MODEL, out, "--q8", `^${name}$`])).stdout).toContain(
    "1 tensor ",
  );
  const { metadata, tensors } = await json(["inspect", out]);
  expect(metadata["general.architecture"]).toBe("qwen4exp");
  expect(tensors.find((tensor) => tensor.name === name).type).toBe("Q8_0");
  expect((await moraine(["inspect", out])).stdout).toMatch(new RegExp(`^${name} +Q8_0 `, "m"));
});

test("bench reports each run", async () => {
  const args = ["bench", ...SMALL, "--cache-slots", "24", "-p", "8,20", "-n", "4"];
  const { slots, runs } = await json(args);
  expect(slots).toBe(24);
  expect(runs).toMatchObject([8, 20].map((promptTokens) => ({ promptTokens, decodeTokens: 4 })));
  expect(runs[1].decode.draft.offered).toBe(0);
  expect((await moraine(args)).stdout).toMatch(/decode +4 tokens +[\d.,]+ tokens\/s +[\d.]+% hits/);
});

describe("a mistake gets one line that names the cause", async () => {
  const patched = (patch) => {
    const bytes = Buffer.from(demo);
    patch(bytes);
    return bytes;
  };
  const name = "token_embd.weight";
  const typeAt = demo.indexOf(name) + name.length + 4 + 2 * 8;
  const files = {
    cut: await file("cut.gguf", demo.subarray(0, demo.length - 1000)),
    text: await file("text.gguf", "This is not a model at all, but some text."),
    architecture: await file(
      "other.gguf",
      patched((bytes) => bytes.write("mamba-x9", demo.indexOf("qwen4exp"))),
    ),
    type: await file(
      "type.gguf",
      patched((bytes) => bytes.writeUInt32LE(999, typeAt)),
    ),
    tokenizer: await file(
      "pre.gguf",
      patched((bytes) => bytes.write("tekken", demo.indexOf("qwen35"))),
    ),
    latin: await file("latin.txt", Buffer.from("café", "latin1")),
    lines: await file("lines.txt", "two\nlines"),
    model: await file("model.gguf", demo),
  };
  const ask = (...args) => ["run", "--threads", "1", "-p", QUESTION, ...args];
  const logits = (tokens, out = join(folder, "never.f32")) => [
    "logits",
    ...SMALL,
    "--tokens",
    tokens,
    "--out",
    out,
  ];

  test.for([
    ["a missing file", ask(join(folder, "absent.gguf")), /absent.gguf.*no such file/],
    ["a truncated file", ask(files.cut), /incomplete/],
    ["a file that is not GGUF", ask(files.text), /not a GGUF/],
    ["an unknown architecture", ask(files.architecture), /mamba-x9/],
    ["an unknown tensor type", ask(files.type), /type 999/],
    ["an unknown pre-tokenizer", ask(files.tokenizer), /tekken/],
    ["a prompt over the context", ask("--context", "8"), /context holds 8.*--context/],
    ["a budget too small", ["plan", "--vram-gib", "0.01"], /--vram-gib/],
    ["switches that conflict", ask("--hc-host", "--no-hc-q8"), /--hc-host/],
    ["a value out of range", ask("--top-p", "2"), /--top-p.*0 to 1/],
    ["no prompt", ["run"], /no prompt/],
    [
      "a missing prompt file",
      ["run", "-f", join(folder, "absent.txt")],
      /absent.txt: no such file/,
    ],
    ["a prompt in another encoding", ["run", "-f", files.latin], /latin.txt is not UTF-8/],
    ["a schema that is not JSON", ask("--json-schema", files.lines), /lines.txt is not JSON/],
    ["an empty key", ["serve", "--port", "0", "--api-key", ""], /API key.*not empty/],
    ["a port in the host", ["serve", "--host", "127.0.0.1:0"], /host.*without a port/],
    ["a bare origin", ["serve", "--port", "0", "--allow-origin", "localhost"], /origin.*scheme/],
    ["too large a body", ["serve", "--port", "0", "--max-body-mib", "999"], /body.*256 MiB/],
    ["a word among tokens", logits("1,x"), /"x" is not a token/],
    ["a token out of range", logits("1,2048"), /token 2048/],
    ["logits into a missing folder", logits("1", join(folder, "no", "x")), /cannot write/],
    ["logits over a model", logits("1", files.model), /is a model/],
  ])("%s", async ([, args, cause]) => {
    const { code, stdout, stderr } = await moraine(args);
    expect([code, stdout]).toEqual([1, ""]);
    expect(stderr).toMatch(/^error: .*\n$/);
    expect(stderr).toMatch(cause);
    expect((await readdir(folder)).filter((entry) => entry.startsWith("never"))).toEqual([]);
  });
});

test.for([true, false])("a slow step draws a bar only on a terminal: %s", (isTTY) => {
  const { host, output } = fakeHost("", isTTY);
  const progress = new Terminal(host).progress("Loading");
  progress(1, 4);
  expect(output.stderr).toBe("");
  const clock = vi.spyOn(performance, "now").mockReturnValue(performance.now() + 1000);
  progress(2, 4);
  progress(4, 4);
  clock.mockRestore();
  expect(/Loading \[.*\] 50%/.test(output.stderr)).toBe(isTTY);
  expect(output.stdout).toBe("");
});

test("a reply is finished though nobody reads the log", async () => {
  const main = ["--conditions=@moraine/source", "--import=tsx", "packages/server/src/cli/main.ts"];
  const child = spawn(process.execPath, [...main, "chat", ...SMALL], { cwd: ROOT });
  child.stderr.destroy();
  child.stdin.end(QUESTION);
  const [stdout, [code]] = await Promise.all([readAll(child.stdout), once(child, "close")]);
  expect([code, stdout]).toEqual([0, expect.stringMatching(/\w+.*\n$/)]);
});

test("the launcher of a checkout that is not built says how to build it", async () => {
  await mkdir(join(folder, "bin"));
  for (const path of ["bin/moraine.js", "package.json"])
    await copyFile(join(ROOT, path), join(folder, path));
  await expect(
    promisify(execFile)(process.execPath, [join(folder, "bin/moraine.js")]),
  ).rejects.toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/^error: .*not built.*pnpm@[\d.]+ build.*\n$/),
  });
});
