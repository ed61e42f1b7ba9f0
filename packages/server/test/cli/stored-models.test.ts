import { mkdir, mkdtemp, readdir, readFile, rm, symlink, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { DEMO_MODEL } from "@moraine/engine";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { findModel } from "../../src/pull/pull.ts";
import { REPOSITORY, startHub } from "../pull-hub.ts";
import { moraine, served } from "./host.ts";

const SMALL = ["--device", "cpu", "--threads", "1", "--context", "256"];
const SHARDS = [1, 2].map((n) => `UD-IQ4_XS/Model-UD-IQ4_XS-0000${n}-of-00002.gguf`);
const demo = await readFile(DEMO_MODEL);

let hub;
let cache;
let folder;

beforeEach(async () => {
  cache = await mkdtemp(join(tmpdir(), "moraine-stored-"));
  folder = join(cache, "moraine");
  hub = await startHub({
    "Model-Q8_0.gguf": demo,
    "Model-IQ4_XS.gguf": Buffer.from("plain"),
    [SHARDS[0]]: Buffer.from("first"),
    [SHARDS[1]]: Buffer.from("second"),
  });
  vi.stubEnv("HF_ENDPOINT", hub.endpoint);
  vi.stubEnv("XDG_CACHE_HOME", cache);
});

afterEach(async () => {
  vi.unstubAllEnvs();
  hub.close();
  await rm(cache, { recursive: true });
});

const local = (path) => join(folder, REPOSITORY, path);
const find = (quant) => findModel(`${REPOSITORY}:${quant}`, { retryDelays: [] });
const listed = async () => (await moraine(["list"])).stdout;
const goOffline = () => (hub.refuse = (response) => response.destroy());

async function put(path, content = "x") {
  await mkdir(dirname(path), { recursive: true });
  await writeFile(path, content);
}

test("a model is served by its name, and from then on needs no hub", async () => {
  const name = `${REPOSITORY}:Q8_0`;
  const { url, output, stop } = await served([name, ...SMALL]);
  expect(output.stderr).toContain("Downloading Model-Q8_0.gguf");
  expect((await fetch(`${url}/health`)).status).toBe(200);
  await stop();

  hub.listings = 0;
  await served(["-hf", name, ...SMALL]);
  for (const args of [
    ["run", name, ...SMALL, "-p", "Hi", "-n", "1"],
    ["plan", REPOSITORY],
    ["inspect", `hf.co/${name}`],
    ["convert", name, join(cache, "out.gguf"), "--q8", "hc_"],
  ]) {
    expect(await moraine(args)).toMatchObject({ code: 0 });
  }
  expect([hub.listings, hub.downloads.length]).toEqual([0, 1]);
});

test("a mistyped path is a missing file, and the hub is not asked", async () => {
  const { stderr } = await moraine(["inspect", "models/absent.gguf"]);
  expect([stderr, hub.listings]).toEqual([expect.stringContaining("no such file"), 0]);
});

test("a stored model does not stand in for another with a like name", async () => {
  expect(await find("UD-IQ4_XS")).toBe(local(SHARDS[0]));
  goOffline();
  await expect(find("IQ4_XS")).rejects.toMatchObject({ code: "network" });
  expect((await moraine(["rm", `${REPOSITORY}:IQ4_XS`])).stderr).toContain("is not in");
  expect(await find("ud-iq4_xs")).toBe(local(SHARDS[0]));
});

test("a folder with nothing but the hub's files is found, offline and online", async () => {
  for (const shard of SHARDS) await put(local(shard), hub.files[shard]);
  const { refuse } = hub;
  goOffline();
  expect(await find("UD-IQ4_XS")).toBe(local(SHARDS[0]));
  const [name] = (await listed()).split(" ");
  expect(await findModel(name)).toBe(local(SHARDS[0]));

  hub.refuse = refuse;
  expect(await find("UD-IQ4_XS")).toBe(local(SHARDS[0]));
  expect(hub.downloads).toEqual([]);
  expect(await find("IQ4_XS")).toBe(local("Model-IQ4_XS.gguf"));
});

test("a model that lacks a shard is listed as unfinished, and is completed at its next use", async () => {
  await find("UD-IQ4_XS");
  await rm(local(SHARDS[1]));
  expect(await listed()).toMatch(/^acme\/Model-GGUF:UD-IQ4_XS .* unfinished\n$/);
  await find("UD-IQ4_XS");
  expect(await listed()).toBe("acme/Model-GGUF:UD-IQ4_XS  0.0 MB\n");
});

test("rm deletes one model with its partial files, and nothing else", async () => {
  await find("UD-IQ4_XS");
  await find("IQ4_XS");
  await put(local(`${SHARDS[1]}.0123456789ab.partial`));
  await put(local("notes.txt"));
  expect((await moraine(["rm", REPOSITORY])).stderr).toContain("several models");
  expect((await moraine(["rm", `${REPOSITORY}:UD-IQ4_XS`])).stdout).toContain("Deleted");
  expect(await readdir(local("."))).toEqual([".listing.json", "Model-IQ4_XS.gguf", "notes.txt"]);

  await rm(local("notes.txt"));
  await moraine(["rm", REPOSITORY]);
  expect(await readdir(folder)).toEqual([]);
  expect(await moraine(["list"])).toMatchObject({ code: 0, stdout: "" });
});

test("rm deletes nothing outside its folder", async () => {
  const outside = join(cache, "mine", "Model-Q2_0.gguf");
  await put(outside);
  await put(local("notes.txt"));
  await symlink(dirname(outside), join(folder, "acme", "Linked"));
  for (const name of [
    "../mine",
    outside,
    `${REPOSITORY}:../../../mine/Model-Q2_0.gguf`,
    "acme/Linked",
  ]) {
    expect(await moraine(["rm", name])).toMatchObject({ code: 1 });
  }
  await symlink(outside, local("Model-Q2_0.gguf"));
  expect(await moraine(["rm", `${REPOSITORY}:Q2_0`])).toMatchObject({ code: 0 });
  expect(await readdir(dirname(outside))).toEqual(["Model-Q2_0.gguf"]);
});
