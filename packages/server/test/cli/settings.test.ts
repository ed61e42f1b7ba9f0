import { mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import { homedir, tmpdir } from "node:os";
import { join } from "node:path";
import { Command } from "commander";
import { afterAll, afterEach, describe, expect, test, vi } from "vitest";
import { moraine } from "./host.ts";

const home = await mkdtemp(join(tmpdir(), "moraine-settings-"));
const folder = join(home, "moraine");
await mkdir(folder);
afterAll(() => rm(home, { recursive: true }));
afterEach(() => {
  vi.unstubAllEnvs();
  vi.restoreAllMocks();
});

/** What a command would be run with, given a configuration file in the usual place. */
async function parsed(line, config = "") {
  await writeFile(join(folder, "config.toml"), config);
  vi.stubEnv("XDG_CONFIG_HOME", home);
  vi.stubEnv("MORAINE_CONFIG", undefined);
  let flags;
  vi.restoreAllMocks();
  const action = Reflect.get(Command.prototype, "action");
  vi.spyOn(Command.prototype, "action").mockImplementation(function () {
    return action.call(this, () => void (flags = { ...this.opts(), model: this.args[0] }));
  });
  const { code, stderr } = await moraine(line.split(" "));
  return { code, stderr, flags };
}

const flagsOf = async (line, config?) => {
  const { flags, stderr } = await parsed(line, config);
  expect(flags, stderr).toBeDefined();
  return flags;
};

describe("llama.cpp's flags", () => {
  test.for([
    [
      "run -m a.gguf -c 4096 -t 3 --temp 0.5",
      { model: "a.gguf", context: 4096, threads: 3, temperature: 0.5 },
    ],
    [
      "serve --ctx-size=512 -a mine -hf a/b:Q4_0",
      { context: 512, alias: "mine", model: "hf.co/a/b:Q4_0" },
    ],
    ["chat -hf a/b:Q4_0 -hff x.gguf", { model: "hf.co/a/b:x.gguf" }],
    ["run -ctk q8_0 -ctv q8_0 -ngl 0", { kv: "q8", device: "cpu" }],
    [
      "run -p -ngl --stop -m -n20 --seed -1",
      { prompt: "-ngl", stop: ["-m"], maxTokens: 20, seed: -1 },
    ],
    ["run -fa a.gguf", { model: "a.gguf" }],
    ["run -- -c", { model: "-c" }],
  ])("%s", async ([line, expected]) => {
    expect(await flagsOf(line)).toMatchObject(expected);
  });

  test("-1 leaves the default", async () => {
    expect(await flagsOf("run -n -1 -t -1 -s -1")).toEqual(await flagsOf("run"));
  });

  test("that are not needed get the reason, and the command runs", async () => {
    const { flags, stderr } = await parsed("serve -ngl 99 --jinja -fa on -ub 512 a.gguf");
    expect(flags).toEqual(await flagsOf("serve a.gguf"));
    expect(stderr).toMatch(/^-ngl is not needed: .*VRAM.*\n(-\S+ is not needed: .*\n){3}$/);
  });

  test.for([
    ["serve --lora a.gguf", /--lora is not supported: merge/],
    ["serve -ctk q4_0", /f16, q8_0 or f32/],
    ["serve -ctk q8_0 -ctv f16", /one type for both/],
    ["serve -c 0", /-c needs a number of tokens/],
    ["serve -c", /-c needs a value/],
    ["serve -m a.gguf b.gguf", /too many arguments/],
    ["plan --temp 1", /--temperature, which "moraine plan" does not have/],
  ])("%s is refused", async ([line, message]) => {
    expect(await parsed(line)).toMatchObject({ code: 1, stderr: expect.stringMatching(message) });
  });
});

describe("the configuration file", () => {
  const config = `
    version = 1
    model = "a/b:Q2_0"
    context = 8192
    vram_gib = 11.5
    think = false
    stop = ["a", "b"]

    [serve]
    context = 131072
    port = 9000
    api-key = "secret"
    exchange-duplex = false

    [bench]
    prompt-tokens = [256, 4096]`;

  test("gives each command the keys that it has, and its own table wins", async () => {
    const shared = { model: "a/b:Q2_0", vramGib: 11.5 };
    expect(await flagsOf("run", config)).toEqual({
      ...shared,
      context: 8192,
      think: false,
      stop: ["a", "b"],
    });
    expect(await flagsOf("serve", config)).toMatchObject({
      ...shared,
      context: 131072,
      exchangeDuplex: false,
    });
    expect(await flagsOf("bench", config)).toMatchObject({ promptTokens: [256, 4096] });
    expect(await flagsOf("connect codex", config)).toMatchObject({ port: 9000, apiKey: "secret" });
    expect(await flagsOf("list", config)).toEqual({});
  });

  test("is named in the log with its keys, never its values", async () => {
    const { stderr } = await parsed("connect codex", config);
    expect(stderr).toBe(`From ${join(folder, "config.toml")}: port, api-key\n`);
  });

  test("yields to flags and to variables", async () => {
    vi.stubEnv("MORAINE_API_KEY", "other");
    vi.stubEnv("STRATA_EXCHANGE_DUPLEX", "1");
    const flags = await flagsOf("serve m.gguf -c 64 --stop c --effort low", config);
    expect(flags).toMatchObject({ model: "m.gguf", context: 64, stop: ["c"], apiKey: "other" });
    expect([flags.think, flags.exchangeDuplex]).toEqual([undefined, undefined]);
    expect(await flagsOf("run --raw", 'system = "Be brief"')).toEqual({ raw: true });
    expect(await flagsOf("run --no-config", config)).toEqual({ config: false });
  });

  test("has paths from its own folder, or from ~", async () => {
    const paths = 'model = "m.gguf"\ndir = "~/models"\ndraft = "d.gguf"';
    expect(await flagsOf("run", paths)).toEqual({
      model: join(folder, "m.gguf"),
      dir: join(homedir(), "models"),
      draft: join(folder, "d.gguf"),
    });
  });

  test("may be elsewhere, and saved by Notepad", async () => {
    const other = join(home, "other.toml");
    await writeFile(other, Buffer.from("\ufeff# Mine\r\ncontext = 99\r\n", "utf16le"));
    expect(await flagsOf(`run --config ${other}`, config)).toEqual({ context: 99, config: other });
    expect((await parsed("run --config absent.toml")).stderr).toContain("cannot read absent.toml");
  });

  test.for([
    ["port = 1\nhost = localhost", /, line 2: .*quotes/],
    ["port = 1\n\nport = 2", /, line 3: /],
    ["api-key = “secret”", /^(?!.*secret).*line 1: .*plain quotes/s],
    ["version = 2", /, version: .*version 1, not 2/],
    ["contxt = 1", /, contxt: there is no such flag/],
    ["vramGib = 1", /write vram-gib/],
    ["ctx-size = 1", /write context/],
    ["no-think = true", /write think = false/],
    ["top-p = 1\ntop_p = 1", /top_p: it is given twice/],
    ['context = "128k"', /context: "128k" is invalid. Expected a whole number/],
    ["context = [1, 2]", /not a list/],
    ['think = "no"', /think: expected true or false/],
    ["draft = false", /draft: expected .*text in quotes/],
    ["[server]\nport = 1", /\[server\]: there is no such command/],
    ["[run]\nport = 1", /\[run\] port: .*"moraine run --help"/],
    ["[serve]\nport = 99999", /\[serve\] port: .*65535/],
  ])("with %j is refused by line or key", async ([text, message]) => {
    const { code, stderr } = await parsed("run", text);
    expect([code, stderr]).toEqual([1, expect.stringMatching(/^error: .*config.toml, .*\n$/)]);
    expect(stderr).toMatch(message);
    expect((await parsed("run --help", text)).code).toBe(0);
  });
});

test("--help has the everyday flags first", async () => {
  const { stdout } = await moraine(["serve", "--help"]);
  const [, , , everyday] = stdout.split("\n\n");
  expect(everyday).toMatch(/^Everyday options:.*--context.*--port/s);
  expect(everyday).not.toContain("--exchange-rotate");
});

test("--version names the back ends", async () => {
  expect(await moraine(["--version"])).toEqual({
    code: 0,
    stdout: expect.stringMatching(/^\d+\.\d+\.\d+\nCPU: .*portable\nCUDA: .+\n$/),
    stderr: "",
  });
});
