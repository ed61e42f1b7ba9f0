// A request decides its tokens: whatever was cached, whatever else runs, at any budget.

import { basename, join } from "node:path";
import { crc32 } from "node:zlib";
import { afterEach, describe, expect, test, vi } from "vitest";
import { DEMO_MODEL, loadModel } from "../../src/index.ts";
import { PassInputs } from "../../src/passes/inputs.ts";
import { LiveSequence } from "../../src/runtime/live-sequence.ts";
import { DEVICES, folder, image, isSimulated, projector, synthetic } from "../model/support.ts";
import { scriptedEngine } from "../support/scripted-engine.ts";
import { ScriptedSequence } from "../support/scripted-sequence.ts";
import { runTraffic, strayReplies } from "./traffic.ts";

/** More seeds make a soak of it. */
const SEEDS = Number(process.env.MORAINE_TRAFFIC_SEEDS ?? 1);
const seeds = (count: number) => Array.from({ length: count * SEEDS }, (_, seed) => seed);

const cachedShare = (answered) =>
  answered.reduce((sum, { reply }) => sum + reply.usage.cachedTokens, 0) /
  answered.reduce((sum, { reply }) => sum + reply.usage.promptTokens, 0);

afterEach(() => void vi.restoreAllMocks());

describe("on the scripted runtime", () => {
  async function simulate(seed: number) {
    const model = { recurrent: seed % 4 > 0, roundsLikeGpu: seed % 2 > 0, context: 1500 };
    const rams = [];
    const answered = await runTraffic({
      seed,
      async open(dice) {
        const promptCacheGib = dice.oneOf(0.125, 0.25, 0.4, 1, 8);
        const disk = promptCacheGib > 0.2 && dice.below(3) > 0;
        const { engine, runtime } = await scriptedEngine(null, {
          ...model,
          parallel: dice.oneOf(1, 2, 3, 8),
          promptCacheGib,
          promptCacheDir: disk ? join(folder, `scripted-${seed}`) : undefined,
          promptCacheDiskGib: disk ? dice.oneOf(5e-5, 1) : undefined,
        });
        rams.push({ ram: runtime.ram, limit: promptCacheGib * 2 ** 30 });
        runtime.onWindow = (rows) => {
          runtime.ram.isRefused = dice.below(20) === 0;
          if (rows.length > 1 && dice.below(200) === 0) throw new Error("a window failed");
        };
        return engine;
      },
      starts: 3,
      clients: 4,
      turns: 3,
      longestText: 400,
      longestReply: 60,
    });
    for (const { ram, limit } of rams) {
      expect(ram.peak).toBeLessThanOrEqual(limit);
      expect(ram.bytes).toBe(0);
    }
    const { engine } = await scriptedEngine(null, { ...model, promptCacheGib: 0 });
    return { answered, strays: await strayReplies(answered, engine) };
  }

  test.for(seeds(6))("seed %i", async (seed) => {
    const { answered, strays } = await simulate(seed);
    expect(strays).toEqual([]);
    expect(answered.length).toBeGreaterThan(20);
    expect(cachedShare(answered)).toBeGreaterThan(0.05);
  });

  test("it fails if a sequence takes another's keys and values", async () => {
    vi.spyOn(ScriptedSequence.prototype, "moveTo").mockResolvedValue();
    expect((await simulate(1)).strays).not.toEqual([]);
  });
});

describe.for(DEVICES)("on $device", ({ device, available }) => {
  const check = test.skipIf(!available);
  const isSlow = device === "cuda" && isSimulated;
  const size = isSlow
    ? { starts: 2, clients: 3, turns: 2, longestText: 40, longestReply: 5 }
    : { starts: 2, clients: 3, turns: 3, longestText: 300, longestReply: 16 };
  const context = isSlow ? 256 : 640;

  /** Each token is drawn from every bit of its logits. */
  function sharpen() {
    const sample = Reflect.get(LiveSequence.prototype, "sample");
    const byBits = {
      pick: () => undefined,
      pickFromAll: (logits) => 97 + (crc32(logits) % 26),
      accept() {},
    };
    vi.spyOn(LiveSequence.prototype, "sample").mockImplementation(function () {
      return sample.call(this, byBits);
    });
  }

  async function simulate(architecture, seed: number, parallels = [1, 2, 8]) {
    sharpen();
    const draft = architecture === "qwen4exp" ? "inline" : undefined;
    const path = await synthetic({ architecture, draft });
    const sees = architecture === "qwen4exp";
    const model = {
      device,
      context,
      threads: 1,
      ...(sees && { mmproj: await projector(), imageMaxTokens: 64 }),
    };
    const answered = await runTraffic({
      seed,
      open: (dice) =>
        loadModel(path, {
          ...model,
          draft: dice.oneOf("off", "on"),
          parallel: dice.oneOf(...parallels),
          cacheSlots: dice.oneOf(9, undefined),
          promptCacheGib: dice.oneOf(0.002, 1),
          promptCacheDir: join(folder, `${device}-${architecture}-${seed}`),
        }),
      ...size,
      images: sees
        ? await Promise.all([image(128, 64), image(128, 64, 1), image(64, 128), image(160, 96)])
        : undefined,
    });
    await using engine = await loadModel(path, { ...model, draft: "off", promptCacheGib: 0 });
    return { answered, strays: await strayReplies(answered, engine) };
  }

  const cases = ["qwen4exp", "qwen3moe"].flatMap((name) => seeds(1).map((seed) => [name, seed]));
  check.for(cases)("%s, seed %i", async ([architecture, seed]) => {
    const { answered, strays } = await simulate(architecture, seed);
    expect(strays).toEqual([]);
    expect(cachedShare(answered)).toBeGreaterThan(0.05);
  });

  check("it fails if a row takes another's state", async () => {
    const writePlaces = Reflect.get(PassInputs.prototype, "writePlaces");
    vi.spyOn(PassInputs.prototype, "writePlaces").mockImplementation(function (rows, cuts) {
      const mixed = rows.map((row, i) => ({ ...row, stateOffset: rows.at(i - 1).stateOffset }));
      writePlaces.call(this, mixed, cuts);
    });
    expect((await simulate("qwen35", 0, [8])).strays).not.toEqual([]);
  });

  // MORAINE_TRAFFIC_MODEL names a large file, such as the benchmarks' workload.
  const { MORAINE_TRAFFIC_MODEL: large } = process.env;
  const files = device === "cuda" && !isSlow ? [DEMO_MODEL, ...(large ? [large] : [])] : [];
  check.for(files)("a file as it is: %s", { timeout: 600_000 }, async (path) => {
    sharpen();
    const model = { device, context: 2048 };
    const answered = await runTraffic({
      seed: 1,
      open: (dice) =>
        loadModel(path, {
          ...model,
          vramGib: dice.oneOf(8, 12),
          parallel: dice.oneOf(3, 8),
          promptCacheGib: dice.oneOf(0.5, 4),
          promptCacheDir: join(folder, `file-${basename(path)}`),
        }),
      ...size,
      clients: 5,
    });
    await using engine = await loadModel(path, { ...model, draft: "off", promptCacheGib: 0 });
    expect(await strayReplies(answered, engine)).toEqual([]);
    expect(answered.length).toBeGreaterThan(10);
  });
});
