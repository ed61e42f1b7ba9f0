import { createHash } from "node:crypto";
import { once } from "node:events";
import { mkdtemp, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import { connect } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterEach, beforeEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { chooseShards, parseModelName } from "../src/pull/choose.ts";
import { pullModel } from "../src/pull/pull.ts";
import { moraine } from "./cli/host.ts";
import { REPOSITORY, startHub } from "./pull-hub.ts";

const SHARDS = ["Q2_0/Model-Q2_0-00001-of-00002.gguf", "Q2_0/Model-Q2_0-00002-of-00002.gguf"];
const NAME = `${REPOSITORY}:Q2_0`;

const content = (seed, outputLength = 300_000) =>
  createHash("shake128", { outputLength }).update(seed).digest();

let hub;
let folder;

beforeEach(async () => {
  folder = await mkdtemp(join(tmpdir(), "moraine-pull-"));
  hub = await startHub({
    "README.md": content("readme", 10),
    "Model-Q8_0.gguf": content("whole"),
    [SHARDS[0]]: content("first"),
    [SHARDS[1]]: content("second"),
  });
  vi.stubEnv("HF_ENDPOINT", hub.endpoint);
  vi.stubEnv("HF_TOKEN", "");
});

afterEach(async () => {
  vi.unstubAllEnvs();
  hub.close();
  await rm(folder, { recursive: true });
});

const pull = (options = {}, name = NAME) =>
  pullModel(name, { folder, endpoint: hub.endpoint, retryDelays: [0, 0], ...options });

const local = (path) => join(folder, REPOSITORY, path);

async function filesEndingIn(suffix) {
  return (await readdir(folder, { recursive: true })).filter((name) => name.endsWith(suffix));
}

async function expectWholeModel() {
  for (const shard of SHARDS) {
    expect((await readFile(local(shard))).equals(hub.files[shard]), shard).toBe(true);
  }
  expect(await filesEndingIn(".partial")).toEqual([]);
}

/** Stops a pull while the second shard is part-way, and gives the bytes that it got of it. */
async function interrupt() {
  const { send } = hub;
  hub.send = (response, body, path) =>
    path === SHARDS[1] ? response.write(body.subarray(0, 100_000)) : response.end(body);
  const stop = new AbortController();
  let got = 0;
  function onProgress({ file, done }) {
    if (file !== SHARDS[1]) return;
    got = done;
    stop.abort();
  }
  await expect(pull({ onProgress, signal: stop.signal })).rejects.toThrow("aborted");
  Object.assign(hub, { send, downloads: [] });
  return got;
}

describe("a download", () => {
  test("brings every shard of the chosen model, and reports its progress", async () => {
    const finished = [];
    const onProgress = ({ file, done, total }) => done === total && finished.push(file);
    expect(await pull({ onProgress })).toBe(local(SHARDS[0]));
    await expectWholeModel();
    expect(finished).toEqual(SHARDS);
  });

  test("follows HF_ENDPOINT, and shows HF_TOKEN to the hub alone", async () => {
    hub.token = "hf_example";
    await expect(pullModel(NAME, { folder })).rejects.toThrow(/is gated.*set HF_TOKEN/);
    vi.stubEnv("HF_TOKEN", hub.token);
    await pullModel(NAME, { folder });
    expect(hub.downloads.map((request) => request.authorization)).toEqual([undefined, undefined]);
  });

  test("fetches nothing that is there, but replaces what is damaged", async () => {
    await pull();
    await writeFile(local(SHARDS[1]), content("rot"));
    hub.downloads = [];
    await pull();
    expect(hub.downloads.map((request) => request.path)).toEqual([SHARDS[1]]);
    await expectWholeModel();
  });

  test("succeeds although another pull of the model finishes first", async () => {
    const { send } = hub;
    hub.send = (response, body, path) => {
      if (path === SHARDS[0]) return send(response, body);
      hub.send = send;
      void pull().finally(() => send(response, body));
    };
    await pull();
    await expectWholeModel();
  });

  test("checks a small file against its Git name", async () => {
    hub.describe = (entry) => {
      const hash = createHash("sha1").update(`blob ${entry.size}\0`).update(hub.files[entry.path]);
      return { ...entry, lfs: undefined, oid: hash.digest("hex") };
    };
    await pull();
    await expectWholeModel();
  });

  test("outlasts connections that keep breaking, as long as each brings something", async () => {
    let connection;
    hub.send = (response, body) => {
      connection = body.length > 40_000 ? response : undefined;
      response[connection ? "write" : "end"](body.subarray(0, 40_000));
    };
    await pull({ onProgress: () => connection?.destroy() });
    expect(hub.downloads.length).toBeGreaterThan(10);
    await expectWholeModel();
  });
});

describe("a bad connection", () => {
  test("is tried again for the listing too, after the pause that the hub asks for", async () => {
    const answers = [[503], [429, { "retry-after": "1" }]];
    hub.refuse = (response) => answers.length > 0 && response.writeHead(...answers.shift()).end();
    const lines = [];
    await pull({ log: (line) => lines.push(line) });
    expect(lines).toEqual([
      expect.stringMatching(/HTTP 503.*Trying again in 0 s/),
      expect.stringMatching(/HTTP 429.*Trying again in 1 s/),
    ]);
    await expectWholeModel();
  });

  test("ends the pull at once if the hub asks for a long pause", async () => {
    const inAnHour = new Date(Date.now() + 3600e3).toUTCString();
    hub.refuse = (response) => response.writeHead(429, { "retry-after": inAnHour }).end();
    await expect(pull()).rejects.toThrow("a pause of 60 minutes");
    expect(hub.listings).toBe(1);
  });

  test("that stalls is given up, and the download resumes", async () => {
    const { send } = hub;
    hub.send = (response, body) => {
      hub.send = send;
      response.write(body.subarray(0, 1000));
    };
    const lines = [];
    await pull({ stallSeconds: 1, log: (line) => lines.push(line) });
    expect(lines[0]).toContain("it stalled");
    expect(hub.downloads[1].range).toBe("bytes=1000-");
    await expectWholeModel();
  });
});

test("a download goes through the user's proxy, unless NO_PROXY says otherwise", async () => {
  const port = new URL(hub.endpoint).port;
  const tunnels = [];
  const proxy = createServer().listen(0, "127.0.0.1");
  onTestFinished(() => void proxy.close());
  await once(proxy, "listening");
  proxy.on("connect", ({ url }, client) => {
    tunnels.push(url);
    const upstream = connect(Number(url.split(":")[1]), "127.0.0.1");
    client.write("HTTP/1.1 200 OK\r\n\r\n");
    for (const socket of [client, upstream]) socket.on("error", () => {});
    client.pipe(upstream).pipe(client);
  });
  vi.stubEnv("http_proxy", `http://127.0.0.1:${proxy.address().port}`);
  vi.stubEnv("no_proxy", "127.0.0.1");
  await pull({}, `${REPOSITORY}:Q8_0`);
  expect(tunnels).toEqual([]);

  vi.stubEnv("no_proxy", "");
  await pull();
  expect(tunnels).toContain(`127.0.0.1:${port}`);
  await expectWholeModel();

  vi.stubEnv("https_proxy", "no address");
  await expect(pull()).rejects.toThrow(/HTTPS_PROXY.*of the form/);
});

describe("an interrupted download", () => {
  test("is no model, and resumes where it stopped", async () => {
    const got = await interrupt();
    expect(await filesEndingIn(".gguf")).toEqual([]);
    await pull();
    expect(hub.downloads).toMatchObject([{ path: SHARDS[1], range: `bytes=${got}-` }]);
    await expectWholeModel();
  });

  test("finishes on a server that ignores ranges", async () => {
    await interrupt();
    hub.honoursRanges = false;
    await pull();
    await expectWholeModel();
  });

  test("starts again if the file has changed since", async () => {
    await interrupt();
    hub.files[SHARDS[1]] = content("second release");
    await pull();
    await expectWholeModel();
  });
});

describe("a refusal", () => {
  test.for([
    ["a changed byte", (body) => Buffer.concat([Buffer.from([~body[0]]), body.subarray(1)])],
    ["extra bytes", (body) => Buffer.concat([body, body])],
  ])("of a shard with %s leaves no model, and the next pull works", async ([, damage]) => {
    const { send } = hub;
    hub.send = (response, body, path) => response.end(path === SHARDS[1] ? damage(body) : body);
    await expect(pull()).rejects.toThrow(`${SHARDS[1]} is corrupt`);
    expect(await filesEndingIn(".gguf")).toEqual([]);
    hub.send = send;
    await pull();
    await expectWholeModel();
  });

  test("for want of space comes before any download", async () => {
    hub.describe = (entry) => ({ ...entry, lfs: { ...entry.lfs, size: 4e15 } });
    await expect(pull()).rejects.toThrow(/needs 8000000.0 GB more.* free/);
    expect(hub.downloads).toEqual([]);
  });

  test("follows the last try of a failing server", async () => {
    hub.send = (response) => response.writeHead(503).end();
    await expect(pull()).rejects.toThrow(/HTTP 503.*again to resume/);
    expect(hub.downloads).toHaveLength(3);
  });

  test("names a missing repository, a strange answer and a folder that cannot be made", async () => {
    await expect(pull({}, "acme/Other")).rejects.toThrow("acme/Other was not found");
    await writeFile(join(folder, "acme"), "");
    await expect(pull()).rejects.toMatchObject({ code: "disk" });
    hub.describe = () => "a file";
    await expect(pull()).rejects.toMatchObject({ code: "bad-response" });
  });

  test("keeps a listed path from leading out of the folder", async () => {
    hub.files = { "../Model-Q2_0.gguf": content("stray") };
    await expect(pull()).rejects.toThrow("has no GGUF file");
  });
});

describe("the model's name", () => {
  const listing = [
    "Model-3.1-IQ4_XS.gguf",
    "UD-IQ4_XS/Model-3.1-UD-IQ4_XS-00001-of-00002.gguf",
    "UD-IQ4_XS/Model-3.1-UD-IQ4_XS-00002-of-00002.gguf",
    "Model-3.1-UD-Q4_K_XL.gguf",
    "Model-3.1-Q8_0.gguf",
    "Model-3.1-Q6_K-00001-of-00002.gguf",
    "mtp-Model-3.1-Q8_0.gguf",
    "mmproj-F16.gguf",
  ];
  function choose(name, paths = listing) {
    const files = paths.map((path) => ({ path, bytes: 2e9 }));
    return chooseShards(parseModelName(name), files).map((file) => listing.indexOf(file.path));
  }

  test.for([
    ["iq4_xs", [0]],
    ["UD-IQ4_XS", [1, 2]],
    ["Q4_K_XL", [3]],
    ["Q8_0", [4]],
    ["mtp-Model-3.1-Q8_0.gguf", [6]],
  ])(":%s picks %j", ([quant, expected]) => {
    expect(choose(`a/b:${String(quant)}`)).toEqual(expected);
  });

  test.for([
    ["hf.co/a/b:Q8_0", "Q8_0"],
    ["https://huggingface.co/a/b/tree/main", undefined],
    ["https://huggingface.co/a/b/blob/main/Q2/m%2B.gguf", "Q2/m+.gguf"],
    ["https://huggingface.co/a/b/resolve/main/m.gguf?download=true", "m.gguf"],
  ])("may be pasted as %s", ([name, quant]) => {
    expect(parseModelName(name)).toEqual({ repository: "a/b", quant });
  });

  test("needs no quantisation if there is only one model", () => {
    expect(choose("a/b", [listing[4], listing[6], listing[7]])).toEqual([4]);
  });

  test.for([
    ["a/b", /several models[^]*a\/b:UD-IQ4_XS \(4.0 GB\)/],
    ["a/b:Q4_K", /no model named Q4_K[^]*a\/b:Q8_0/],
    ["a/b:Q6_K", /lacks the shard Model-3.1-Q6_K-00002-of-00002.gguf/],
    ["b", /OWNER\/REPO/],
    ["https://example.com/a/b", /OWNER\/REPO/],
    ["../b", /OWNER\/REPO/],
  ])("%s is refused", ([name, message]) => {
    expect(() => choose(name)).toThrow(message);
  });
});

describe("moraine pull", () => {
  test("prints the path to open, and logs each file", async () => {
    expect(await moraine(["pull", NAME, "--dir", folder])).toEqual({
      code: 0,
      stdout: `${local(SHARDS[0])}\n`,
      stderr: SHARDS.map((shard) => `Downloading ${shard} (0.3 MB)\n`).join(""),
    });
  });

  test("tells a mistake in one line", async () => {
    expect(await moraine(["pull", "acme/Other", "--dir", folder])).toEqual({
      code: 1,
      stdout: "",
      stderr: expect.stringMatching(/^error: acme\/Other was not found.*\n$/),
    });
  });
});
