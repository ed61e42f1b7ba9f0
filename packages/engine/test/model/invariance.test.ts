// What must not change a token: the cache, the memory mode, threads, drafts, checkpoints, chunks.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { decodeTrace } from "@moraine/expert-cache";
import { describe, expect, test, vi } from "vitest";

import { draftSidecarPath } from "../../../../tooling/src/index.ts";
import type { RuntimeOptions } from "../../src/options.ts";
import type { Counters, Runtime, SavedBytes } from "../../src/runtime/contract.ts";
import { Prefill } from "../../src/runtime/prefill.ts";
import {
  DEVICES,
  folder,
  randomTokens,
  reply,
  synthetic,
  take,
  variedSampler,
  withRuntime,
} from "./support.ts";

// Experts of two sizes, large enough that prefill on the CPU borrows its scratch from the slots.
const MODEL = {
  types: { experts: ["Q2_0", "Q4_0"] },
  dims: { vocab: 1536, experts: 64, expertFf: 128 },
  draft: "sidecar",
} as const;
const EXPERTS = 4 * 64;
const PROMPT = randomTokens(70);
const LENGTH = 60;

describe.for(DEVICES)("on $device", ({ device, available }) => {
  const check = test.skipIf(!available);
  const using = async <T>(options: RuntimeOptions, use: (runtime: Runtime) => Promise<T>) =>
    withRuntime(await synthetic(MODEL), { device, ...options }, use, 7);

  /** Two replies, with a cancelled request between them. */
  const converse = (options: RuntimeOptions) =>
    using(options, async (runtime) => {
      const first = await reply(runtime, PROMPT, LENGTH);
      const stop = new AbortController();
      const cancelled = { signal: stop.signal, onProgress: () => stop.abort(), asDecoded: true };
      await expect(runtime.sequence.read(randomTokens(20, 1), cancelled)).rejects.toThrow();
      const second = await reply(runtime, PROMPT, LENGTH);
      return { tokens: [first, second], counters: runtime.counters() };
    });

  let baseline: Promise<number[]> | undefined;
  const expected = () => (baseline ??= using({}, (runtime) => reply(runtime, PROMPT, LENGTH)));

  async function expectSameTokens(options: RuntimeOptions): Promise<Counters> {
    const { tokens, counters } = await converse(options);
    expect(tokens).toEqual([await expected(), await expected()]);
    return counters;
  }

  check("the reply is varied", async () => {
    expect(new Set(await expected()).size).toBeGreaterThan(LENGTH / 2);
  });

  check.for([1, 9, 100, 200, EXPERTS])("a cache of %i slots", async (cacheSlots) => {
    const { cache } = await expectSameTokens({ cacheSlots, threads: 2 });
    expect(cache.slots).toBe(cacheSlots);
    expect(cache.hits + cache.misses).toBeGreaterThanOrEqual(2 * LENGTH * 4 * 4);
    if (cacheSlots < EXPERTS) expect(cache.misses).toBeGreaterThan(0);
    if (cacheSlots === 100) expect(cache.exchanges).toBeGreaterThan(0);
  });

  const switches = [true, false].flatMap((exchangeRotate) =>
    [true, false].map((exchangeDuplex) => ({ exchangeRotate, exchangeDuplex })),
  );
  check.for(switches)("resident experts with %o", async (options) => {
    const { cache } = await expectSameTokens({
      cacheSlots: 160,
      residentExperts: true,
      ...options,
    });
    expect(cache.exchanges).toBeGreaterThan(20);
    expect(cache.bytesToHost).toBeGreaterThan(0);
    expect(cache.hostCopyBytes).toBe(options.exchangeRotate ? 0 : cache.bytesToHost);
    expect(cache.fileReads).toBe(0);
  });

  check.for([0, 0.002])("a RAM budget of %f GiB", async (residentBudgetGib) => {
    const { cache } = await expectSameTokens({ cacheSlots: 60, residentBudgetGib });
    expect(cache.fileReads).toBeGreaterThan(0);
  });

  check("hyper-connections on the host", async () => {
    const [kept, staged] = [
      await converse({ cacheSlots: 100, hcQ8: true, hcHost: false }),
      await converse({ cacheSlots: 100, hcHost: true }),
    ];
    expect(staged.tokens).toEqual(kept.tokens);
    expect([kept, staged].map(({ counters }) => counters.hc.stagedBytes > 0)).toEqual([
      false,
      true,
    ]);
  });

  check("a prompt that is read layer by layer, in uneven chunks", async () => {
    const firstPass = vi.spyOn(Prefill.prototype, "firstPass");
    firstPass.mockImplementation((tokens) => (tokens > 50 ? [20, 20, 11] : [tokens]));
    const options = { cacheSlots: 60, residentBudgetGib: 0.002 };
    const tokens = await using(options, (runtime) => reply(runtime, PROMPT, 10));
    firstPass.mockRestore();
    expect(tokens).toEqual((await expected()).slice(0, 10));
  });

  check("drafts that are mostly wrong", async () => {
    const draft = draftSidecarPath(await synthetic(MODEL));
    await expectSameTokens({ cacheSlots: 100, draft });
    const inline = await synthetic({ ...MODEL, draft: "inline" });
    await withRuntime(inline, { device, draft: "on" }, async (runtime) => {
      expect(await reply(runtime, PROMPT, LENGTH)).toEqual(await expected());
      expect(runtime.counters().draft.offered).toBeGreaterThan(2 * LENGTH);
    });
  });

  check("drafts from a repeat, right up to some point", () =>
    using({ draft: "on" }, async (runtime) => {
      const { sequence } = runtime;
      // The prompt holds a phrase; the sampler repeats its start, and then goes its own way.
      const phrase = PROMPT.slice(10, 17);
      const [varied, rows]: [ReturnType<typeof variedSampler>, Float32Array[]] = [
        variedSampler(),
        [],
      ];
      const sampler = {
        ...varied,
        pick: () => undefined,
        pickFromAll(logits: Float32Array, position: number) {
          rows.push(logits.slice());
          return phrase[position - PROMPT.length] ?? varied.pickFromAll(logits, position);
        },
      };
      await sequence.read(PROMPT.slice(0, -1));
      const tokens = await take(sequence.generate(PROMPT.at(-1)!, sampler), 20);
      expect(runtime.counters().draft.accepted).toBe(4);
      expect(runtime.counters().draft.offered).toBeGreaterThan(4);

      sequence.clear();
      await sequence.read(PROMPT.slice(0, -1));
      let position = 0;
      for await (const row of sequence.logits([PROMPT.at(-1)!, ...tokens.slice(0, -1)], 1)) {
        expect(row).toEqual(rows[position++]);
      }
    }),
  );

  check("checkpoints inside a chunk, and after decoding", () =>
    using({ cacheSlots: 200 }, async (runtime) => {
      const { sequence, stateFormat } = runtime;
      const allocate = async (bytes = stateFormat.checkpointBytes) =>
        (await stateFormat.allocate(bytes))!;
      const saved = await Promise.all(
        [2, 31, 34, 69].map(async (length) => ({ length, target: await allocate(), finish() {} })),
      );
      const checkpoints = async (start: number, end: number) =>
        saved.filter(({ length }) => start < length && length <= end);
      await sequence.read(PROMPT.slice(0, -1), { checkpoints });
      const start = await take(sequence.generate(PROMPT.at(-1)!, variedSampler()), 10);
      const [known, decoded] = [[...sequence.tokens], await allocate()];
      const keys = await allocate(stateFormat.pieceBytes);
      await sequence.saveState(decoded);
      await sequence.saveKeys(known.length, keys);
      const restore = async (length: number, state: SavedBytes) => {
        await reply(runtime, randomTokens(90, 2), 3);
        await sequence.loadKeys(length, keys);
        await sequence.restore(known.slice(0, length), state);
      };

      for (const { length, target } of saved) {
        await restore(length, target);
        await sequence.read(PROMPT.slice(length, -1));
        const tokens = await take(sequence.generate(PROMPT.at(-1)!, variedSampler()), LENGTH);
        expect(tokens).toEqual(await expected());
      }
      await restore(known.length, decoded);
      const rest = await take(sequence.generate(start.at(-1)!, variedSampler()), LENGTH - 10);
      expect([...start, ...rest]).toEqual(await expected());
    }),
  );

  check("prompts that are read together, in one pass or in several", () =>
    using({ cacheSlots: 100, parallel: 3 }, async (runtime) => {
      const { sequences, stateFormat } = runtime;
      const others = [randomTokens(23, 4), randomTokens(9, 5)];
      const target = (await stateFormat.allocate(stateFormat.checkpointBytes))!;
      const checkpoints = async (start: number, end: number) =>
        start < 31 && 31 <= end ? [{ length: 31, target, finish() {} }] : [];
      const [, sequence] = sequences;
      const goOn = () => take(sequence.generate(PROMPT.at(-1)!, variedSampler()), 5);
      for (const [i, one] of sequences.entries()) await one.moveTo(128 * i, 0);
      for (const most of [4096, 40]) {
        vi.spyOn(Prefill.prototype, "sharedTokens").mockReturnValueOnce(most);
        for (const one of sequences) one.clear();
        await sequence.read(PROMPT.slice(0, 6));
        await runtime.readTogether([
          { sequence: sequences[0], tokens: others[0] },
          { sequence, tokens: PROMPT.slice(6, -1), checkpoints },
          { sequence: sequences[2], tokens: others[1] },
        ]);
        expect(await goOn()).toEqual((await expected()).slice(0, 5));
      }
      await sequence.restore(PROMPT.slice(0, 31), target);
      await sequence.read(PROMPT.slice(31, -1));
      expect(await goOn()).toEqual((await expected()).slice(0, 5));
    }),
  );

  check("generation ends with the context", () =>
    using({ context: 80, draft: "on" }, async (runtime) => {
      expect(await reply(runtime, PROMPT, LENGTH)).toEqual((await expected()).slice(0, 11));
      await expect(runtime.sequence.read([1])).rejects.toThrow(/81 tokens .* context of 80/);
    }),
  );

  check("a profile times every part, and on a GPU gives its floor", () =>
    using({ cacheSlots: 9 }, async (runtime) => {
      const [last] = await reply(runtime, PROMPT, 1);
      const { window, floor } = await runtime.profile(last, variedSampler(), 2);
      expect(runtime.sequence.tokens.slice(PROMPT.length)).toEqual((await expected()).slice(0, 3));
      expect(Math.min(...Object.values(window))).toBeGreaterThanOrEqual(0);
      if (device === "cpu") return expect(floor).toBeNull();
      expect(Object.keys(floor!)).toEqual(Object.keys(window));
      const bounded = Object.keys(window).filter((part) => floor![part] > 0);
      expect(bounded.join()).toMatch(/hyper: down.*dense: attn_qkv.*waiting.*dense: output/);
    }),
  );

  check("the routing can be recorded, but not over a model", async () => {
    const recordTo = (routingTrace: string) => using({ routingTrace }, async () => {});
    await expect(recordTo(await synthetic(MODEL))).rejects.toThrow(/is a GGUF file/);
    await expect(recordTo(join(folder, "no", "such"))).rejects.toThrow(/cannot write .* ENOENT/);

    const routingTrace = join(folder, `${device}.trace`);
    await using({ routingTrace }, (runtime) => reply(runtime, PROMPT, 5));
    const records = [...decodeTrace(readFileSync(routingTrace))];
    expect(records.map(({ layer }) => layer)).toEqual(Array.from({ length: 20 }, (_, i) => i % 4));
    for (const { ids, weights } of records) {
      expect(new Set(ids).size).toBe(4);
      expect([...weights].reduce((sum, weight) => sum + weight)).toBeCloseTo(1, 5);
    }
  });
});
