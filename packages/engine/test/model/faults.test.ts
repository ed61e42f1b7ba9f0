// Trouble outside the engine costs the request that meets it, and no other.

import { copyFileSync, existsSync, truncateSync, writeFileSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, describe, expect, test, vi } from "vitest";

import { loadModel } from "../../src/index.ts";
import { HandOff } from "../../src/supply/hand-off.ts";
import { Rates } from "../../src/supply/rates.ts";
import {
  DEVICES,
  folder,
  hasCuda,
  randomTokens,
  reply,
  synthetic,
  withRuntime,
} from "./support.ts";

const PROMPT = randomTokens(12);

afterEach(() => void vi.restoreAllMocks());

describe.for(DEVICES)("on $device", ({ device, available }) => {
  const check = test.skipIf(!available);

  check.for([
    ["overwritten", (path, other) => writeFileSync(path, readFileSync(other))],
    ["truncated", (path) => truncateSync(path, 4096)],
  ] as const)(
    "a model that is %s while in use gives an error with its name",
    async ([how, spoil]) => {
      const path = join(folder, `${how}-${device}.gguf`);
      copyFileSync(await synthetic(), path);
      const other = await synthetic({ seed: 5 });
      await withRuntime(path, { device, cacheSlots: 9, residentBudgetGib: 0 }, async (runtime) => {
        await reply(runtime, PROMPT, 2);
        spoil(path, other);
        await expect(reply(runtime, randomTokens(12, 1), 2)).rejects.toThrow(path);
      });
    },
  );

  test.skipIf(!available || !existsSync("/dev/full"))(
    "a trace's full disk is no failure of the device",
    async () => {
      const options = { device, threads: 1, context: 64, routingTrace: "/dev/full" };
      await using engine = await loadModel(await synthetic(), options);
      const generation = await engine.complete({ prompt: PROMPT, maxTokens: 2 });
      await expect(generation.reply()).rejects.toThrow(/routing trace.*ENOSPC/);
      expect(engine.failure).toBeUndefined();
      for await (const row of engine.logits(PROMPT, { batch: 12 })) expect(row[0]).not.toBeNaN();
    },
  );
});

describe.skipIf(!hasCuda)("on cuda, when the CPU stalls inside a window", () => {
  async function withStall(
    stall: (serve: () => Promise<void>, work: () => Promise<void>) => Promise<void>,
  ) {
    // Nothing is fetched, so the CPU gets every miss.
    vi.spyOn(Rates.prototype, "fetchCounts", "get").mockReturnValue(new Uint8Array(1));
    return withRuntime(await synthetic(), { device: "cuda", cacheSlots: 4 }, async (runtime) => {
      const expected = await reply(runtime, PROMPT, 3);
      const serving = Reflect.get(HandOff.prototype, "serving");
      const spy = vi.spyOn(HandOff.prototype, "serving").mockImplementation(function (work) {
        if (spy.mock.calls.length !== 2) return serving.call(this, work);
        return stall(() => serving.call(this, work), work);
      });
      const stalled = await reply(runtime, PROMPT, 3).catch(String);
      expect(await reply(runtime, PROMPT, 3)).toEqual(expected);
      return { expected, stalled };
    });
  }

  test("the GPU gives up, and the host leads that window again", async () => {
    const reset = vi.spyOn(HandOff.prototype, "reset");
    const { expected, stalled } = await withStall((_, work) => work());
    expect(stalled).toEqual(expected);
    expect(reset).toHaveBeenCalledTimes(2); // once in loading
  });

  test("a failure costs that request, and the next works", async () => {
    const { stalled } = await withStall(async (serve) => {
      await serve();
      throw new Error("the disk has stalled");
    });
    expect(stalled).toMatch(/stalled/);
  });
});
