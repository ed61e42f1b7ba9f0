// Conversations on disk: restarts, limits, and all that can be wrong with a folder.

import * as fs from "node:fs";
import { open } from "node:fs/promises";
import { join } from "node:path";
import { afterEach, expect, test, vi } from "vitest";
import { DEMO_MODEL, loadModel } from "../../src/index.ts";
import { folder as scratch } from "../model/support.ts";
import { scriptedEngine } from "../support/scripted-engine.ts";

const FILE_BYTES = 4096 + 1024;
const promptOf = (letter: string, length = 3000) => [...Buffer.from(letter.repeat(length))];
const newFolder = () => join(fs.mkdtempSync(join(scratch, "saved-")), "new");
const filesIn = (folder) => fs.readdirSync(folder).map((name) => join(folder, name));
const complete = async (engine, prompt) =>
  (await engine.complete({ prompt, maxTokens: 20, seed: 1 })).reply();

/** Starts an engine, answers the prompts, and stops it. */
async function run(promptCacheDir, prompts, options = {}) {
  const lines = [];
  const all = { promptCacheDir, roundsLikeGpu: true, log: (line) => lines.push(line), ...options };
  const { engine } = await scriptedEngine(null, all);
  const replies = [];
  for (const prompt of prompts) replies.push(await complete(engine, prompt));
  await engine.dispose();
  const cached = replies.map(({ usage }) => usage.cachedTokens);
  return { cached, tokens: replies.map(({ tokens }) => tokens), lines };
}

async function fileHandles() {
  const handle = await open(DEMO_MODEL);
  await handle.close();
  return Object.getPrototypeOf(handle);
}

afterEach(() => {
  vi.restoreAllMocks();
  vi.useRealTimers();
});

test.for([true, false])("conversations outlast a restart (recurrent: %s)", async (recurrent) => {
  const [folder, prompts] = [newFolder(), [promptOf("a"), promptOf("b")]];
  const { tokens } = await run(folder, prompts, { recurrent });
  expect(await run(folder, prompts, { recurrent })).toMatchObject({ tokens, cached: [2999, 2999] });
  const modes = [folder, ...filesIn(folder)].map((path) => fs.statSync(path).mode & 0o777);
  expect(new Set(modes)).toEqual(new Set([0o700, 0o600]));
});

test("one that is larger than the RAM leaves for the disk and comes back", async () => {
  const [long, other] = [promptOf("a", 30_000), promptOf("b", 30_000)];
  const { cached, tokens } = await run(newFolder(), [long, other, long], { promptCacheGib: 0.25 });
  expect([cached, tokens[2]]).toEqual([[0, 0, 29_999], tokens[0]]);
});

test("a quiet engine writes what a kill would lose", async () => {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  const folder = newFolder();
  const { engine } = await scriptedEngine(null, { promptCacheDir: folder, roundsLikeGpu: true });
  await complete(engine, promptOf("a"));
  expect(filesIn(folder)).toEqual([]);
  vi.advanceTimersByTime(10_000);
  vi.useRealTimers();
  const hasState = () => filesIn(folder).some((path) => path.endsWith(".state"));
  await vi.waitUntil(hasState, { timeout: 30_000, interval: 5 });
  expect((await run(folder, [promptOf("a")])).cached).toEqual([2999]);
  await engine.dispose();
});

test("past its limit the folder loses the least recently used, whichever model's", async () => {
  const folder = newFolder();
  const options = { promptCacheDiskGib: (30 * FILE_BYTES) / 2 ** 30 };
  await run(folder, [promptOf("z")], { ...options, recurrent: false });
  fs.writeFileSync(join(folder, "notes.txt"), "mine");
  for (const letter of "abac") await run(folder, [promptOf(letter)], options);
  expect(filesIn(folder).length).toBeLessThanOrEqual(31);
  expect(fs.readFileSync(join(folder, "notes.txt"), "utf8")).toBe("mine");
  const { cached } = await run(
    folder,
    ["c", "a", "b"].map((letter) => promptOf(letter)),
    options,
  );
  expect(cached).toEqual([2999, 2999, 0]);
});

const flip = (at: number) => (path) => {
  const bytes = fs.readFileSync(path);
  bytes[at] ^= 1;
  fs.writeFileSync(path, bytes);
};

test.for([
  ["a bit of the body", flip(4096)],
  ["a bit of the version", flip(8)],
  ["a bit of the tokens", flip(80)],
  ["the file's end", (path) => fs.truncateSync(path, 4100)],
  ["all of it", (path) => fs.truncateSync(path, 0)],
  ["its contents, for another's", (path, other) => fs.copyFileSync(other, path)],
] as const)("losing %s in any file costs a re-read, and no token", async ([, damage]) => {
  const [whole, prompts] = [newFolder(), [promptOf("a", 600)]];
  const { tokens } = await run(whole, prompts);
  const names = fs.readdirSync(whole);
  expect(names).toHaveLength(4);
  for (const [i, name] of names.entries()) {
    const folder = newFolder();
    fs.cpSync(whole, folder, { recursive: true });
    damage(join(folder, name), join(folder, names.at(i - 1)));
    expect(await run(folder, prompts)).toMatchObject({ tokens, cached: [0] });
    expect(await run(folder, prompts)).toMatchObject({ tokens, cached: [599] });
  }
});

test("a kill at any write leaves a folder that the next start uses safely", async () => {
  const [folder, prompts] = [newFolder(), [promptOf("a", 600), promptOf("b", 600)]];
  const handles = await fileHandles();
  const { write } = handles;
  const snapshots = [];
  const spy = vi.spyOn(handles, "write").mockImplementation(function (...args) {
    snapshots.push(newFolder());
    fs.cpSync(folder, snapshots.at(-1), { recursive: true });
    return write.apply(this, args);
  });
  const { tokens } = await run(folder, prompts);
  spy.mockRestore();
  expect(snapshots).toHaveLength(2 * 8);
  for (const snapshot of snapshots) {
    expect((await run(snapshot, prompts)).tokens).toEqual(tokens);
    expect(filesIn(snapshot).filter((path) => path.endsWith(".partial"))).toEqual([]);
  }
});

test("a full disk fails no request, is reported once, and leaves no file", async () => {
  const prompts = ["a", "b", "c", "a"].map((letter) => promptOf(letter, 20_000));
  const { tokens } = await run(undefined, prompts);
  vi.spyOn(await fileHandles(), "write").mockRejectedValue(new Error("ENOSPC: no space left"));
  const folder = newFolder();
  const full = await run(folder, prompts, { promptCacheGib: 0.25 });
  expect(full.tokens).toEqual(tokens);
  expect(full.lines.filter((line) => line.includes("ENOSPC"))).toHaveLength(1);
  expect(filesIn(folder)).toEqual([]);
});

test("another file or other settings find nothing, and the first still finds its own", async () => {
  const [promptCacheDir, copy] = [newFolder(), join(scratch, "copy.gguf")];
  fs.copyFileSync(DEMO_MODEL, copy);
  const cached = async (path, options = {}) => {
    await using engine = await loadModel(path, { threads: 1, promptCacheDir, ...options });
    return (await complete(engine, promptOf("a", 40))).usage.cachedTokens;
  };
  expect(await cached(DEMO_MODEL)).toBe(0);
  expect(await cached(DEMO_MODEL, { context: 100, threads: 2 })).toBe(39);
  expect(await cached(DEMO_MODEL, { kv: "q8" })).toBe(0);
  expect(await cached(copy)).toBe(0);
  expect(await cached(DEMO_MODEL, { kv: "q8" })).toBe(39);
});

test.for([
  [{ promptCacheDir: DEMO_MODEL }, /cannot keep conversations in .*demo\.gguf/],
  [{ promptCacheDir: scratch, promptCacheGib: 0 }, /needs a --prompt-cache-gib of 0\.00\d or more/],
  [{ promptCacheDiskGib: 1 }, /needs --prompt-cache-dir/],
  [{ promptCacheGib: -1 }, /^option promptCacheGib: .*>=0/],
] as const)("%j is refused", async ([options, message]) => {
  await expect(loadModel(DEMO_MODEL, { threads: 1, ...options })).rejects.toThrow(message);
});
