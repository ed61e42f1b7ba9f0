// Each part of a model alone: CUDA against the CPU, whose own operations have reference tests.

import { openCudaDevice, openHostDevice } from "@moraine/cuda-runtime";
import { blockFormat, openGguf, TENSOR_TYPES } from "@moraine/gguf";
import { AsyncDisposableStack } from "@whatwg-node/disposablestack";
import { describe, expect, test, vi } from "vitest";

import type { SyntheticOptions } from "../../../../tooling/src/index.ts";
import { addon } from "../../src/backend/addon.ts";
import { assemble } from "../../src/load/assemble.ts";
import type { Blueprint } from "../../src/model/blueprint.ts";
import { describeModel } from "../../src/model/describe.ts";
import type { Model } from "../../src/model/model.ts";
import type { Pointer, Tensor } from "../../src/ops/memory.ts";
import type { Residual } from "../../src/ops/operations.ts";
import type { Ops } from "../../src/ops/ops.ts";
import type { RuntimeOptions } from "../../src/options.ts";
import { makePlan } from "../../src/plan/planner.ts";
import { measure } from "../../src/plan/resources.ts";
import { HandOff } from "../../src/supply/hand-off.ts";
import { DEVICES, hasCuda, randomTokens, synthetic } from "./support.ts";

const TOKENS = 150;

/** Computes something from embedded tokens. */
type Part = (ops: Ops, model: Model, blueprint?: Blueprint) => Tensor;

const onto = (data: Tensor): Residual => ({ data, gains: null, streams: 1, scale: 1 });

/** What a block adds to a residual of zeros. */
function added(block: (model: Model) => (ops: Ops, x: Tensor, residual: Residual) => void): Part {
  return (ops, model) => {
    const out = ops.embed(model.embedding, 1, 0);
    block(model)(ops, ops.embed(model.embedding), onto(out));
    return out;
  };
}

const withNgrams: Part = (ops, model) => {
  const streams = ops.embed(model.embedding, model.streams);
  model.layers[1].prelude!(ops, streams);
  return streams;
};

/** The input itself serves as the logits, so that every device and pass chooses alike. */
const routedByInput: Part = (ops, { embedding }, blueprint) => {
  const [x, out] = [ops.embed(embedding), ops.embed(embedding, 1, 0)];
  ops.experts(blueprint!.banks[0], x, x, null, onto(out));
  return out;
};

const denseAttention = added(({ layers }) => layers.at(-1)!.mixer.forward);

/** A few entries of every row are a thousand times the others, as in trained models. */
const withOutliers =
  (part: Part): Part =>
  (ops, model, blueprint) => {
    const embed = (table, copies = 1, scale = 1) => {
      const x = ops.embed(table, copies, scale);
      if (scale === 0) return x;
      const gains = new Float32Array(x.width).map((_, i) => (i % 97 === 5 ? 1000 : 1));
      return ops.norm(x, outlierGains(blueprint!, gains), 1e-6);
    };
    return part(Object.assign(Object.create(ops), { embed }), model, blueprint);
  };

/** Every recording asks again, but the loader has to hear of a vector only once. */
const knownGains = new WeakMap<Blueprint, Map<number, Pointer>>();
function outlierGains(blueprint: Blueprint, gains: Float32Array): Pointer {
  const known = knownGains.get(blueprint) ?? new Map();
  if (!known.has(gains.length)) known.set(gains.length, blueprint.vector(gains.length, gains));
  knownGains.set(blueprint, known);
  return known.get(gains.length);
}

const PARTS: Record<string, Part> = {
  embedding: (ops, model) => ops.embed(model.embedding, 2, 3),
  head: (ops, model) => ops.project(ops.embed(model.embedding), model.head)[0],
  "n-grams": withNgrams,
  "hyper-connection input": (ops, model) =>
    model.layers[0].toMixer(ops, withNgrams(ops, model)).input,
  "hyper-connection gains": (ops, model) =>
    model.layers[0].toMixer(ops, withNgrams(ops, model)).residual.gains!,
  DeltaNet: added(({ layers }) => layers[0].mixer.forward),
  attention: added(({ layers }) => layers[3].mixer.forward),
  experts: added(({ layers }) => layers[0].feedForward),
};

/** The part's row for each token, from a model that consists of nothing else. */
async function run(part: Part, path: string, options: RuntimeOptions, batches: number[]) {
  const file = await openGguf(path);
  const { model, blueprint } = describeModel(file, { context: 256, ...options });
  await file.close();
  const tap = blueprint.history(TOKENS, model.streams * model.head.columns + model.head.rows);
  let width = 0;
  const pass = (_: Ops, data: Tensor) => ({ input: data, residual: onto(data) });
  const layer = {
    prelude(ops: Ops) {
      const result = part(ops, model, blueprint);
      width = result.width;
      ops.remember(tap, result);
    },
    toMixer: pass,
    mixer: { forward() {}, absorb() {} },
    toFeedForward: pass,
    feedForward() {},
  };
  const description = { blueprint, model: { ...model, streams: 1, layers: [layer], toHead: pass } };

  const gpu = options.device === "cuda" ? openCudaDevice() : undefined;
  const device = gpu ?? openHostDevice();
  const stack = new AsyncDisposableStack();
  stack.defer(() => device.close());
  const plan = makePlan(description, options, measure(gpu, options));
  const loading = { device, plan, options: { threads: 2, ...options }, hooks: {}, stack };
  const { sequences, machine } = await assemble(loading);
  const { sequence } = sequences;
  const copy = await device.allocateHost(tap.rows.bytes);
  const results: Float32Array[][] = [];
  for (const batch of batches) {
    sequence.clear();
    for await (const logits of sequence.logits(randomTokens(TOKENS), batch)) void logits;
    machine.stream.copy(copy, tap.rows.memory);
    await machine.stream.synchronize();
    const rows = new Float32Array(copy.view().slice().buffer);
    results.push(Array.from({ length: TOKENS }, (_, t) => rows.slice(t * width, (t + 1) * width)));
  }
  await stack.disposeAsync();
  return results;
}

/**
 * The worst row's relative error. Where experts or blocks are chosen, a near-tie may spoil the odd
 * row, so there it is the error that nine rows in ten stay under.
 */
function errorOf(part: Part, expected: Float32Array[], actual: Float32Array[]): number {
  const errors = expected.map((row, t) => {
    const squares = (of: (value: number, i: number) => number) =>
      row.reduce((sum, value, i) => sum + of(value, i) ** 2, 0);
    return Math.sqrt(squares((value, i) => value - actual[t][i]) / squares((value) => value));
  });
  const share = part === PARTS.experts || part === PARTS.attention ? 0.9 : 1;
  if (errors.some(Number.isNaN)) return NaN;
  return errors.sort((a, b) => a - b)[Math.ceil(share * errors.length) - 1];
}

const differingRows = (a: Float32Array[], b: Float32Array[]) =>
  a.filter((row, t) => row.some((value, i) => value !== b[t][i])).length;

const SIZES = Object.entries<SyntheticOptions>({
  tiny: { dims: { indexBudget: 64 } },
  awkward: {
    dims: {
      embd: 96,
      hc: 3,
      hcRank: 96,
      heads: 9,
      kvHeads: 3,
      headDim: 128,
      indexBudget: 96,
      indexRatio: 3,
      gdnKHeads: 1,
      gdnVHeads: 3,
      gdnDim: 64,
      gdnConv: 5,
      vocab: 777,
      experts: 37,
      expertsUsed: 5,
      expertFf: 96,
      sharedFf: 160,
      pleHeadsPerNgram: 1,
    },
  },
  real: {
    preset: "full",
    dims: { layers: 4, vocab: 512, specials: 32, experts: 32, indexBudget: 128 },
  },
});

describe.for(DEVICES)("a token's result does not depend on its batch, on $device", (target) => {
  const check = test.skipIf(!target.available);
  check.for(Object.entries(PARTS))("%s", async ([, part]) => {
    const path = await synthetic(SIZES[1][1]);
    const [one, three, eight, some, all] = await run(part, path, { device: target.device }, [
      1,
      3,
      8,
      37,
      TOKENS,
    ]);
    expect([differingRows(one, three), differingRows(one, eight)]).toEqual([0, 0]);
    expect(differingRows(some, all)).toBe(0);
  });
});

describe.skipIf(!hasCuda)("cuda agrees with the CPU", () => {
  async function expectAgreement(part: Part, path: string, options: RuntimeOptions = {}) {
    const [expected] = await run(part, path, { ...options, device: "cpu" }, [TOKENS]);
    const onCuda = { ...options, device: "cuda", cacheSlots: 24 } as const;
    const [window, prefill] = await run(part, path, onCuda, [5, TOKENS]);
    // Prefill multiplies floats in BF16, and so differs by that rounding.
    expect.soft(errorOf(part, expected, window), "window").toBeLessThan(0.01);
    expect.soft(errorOf(part, expected, prefill), "prefill").toBeLessThan(0.03);
  }

  describe.for(SIZES)("at %s sizes", ([, model]) => {
    test.for(Object.entries(PARTS))("%s", async ([, part]) => {
      await expectAgreement(part, await synthetic(model));
    });
  });

  test.for(["head", "hyper-connection input", "DeltaNet"])(
    "%s with outliers, at awkward sizes",
    async (name) => expectAgreement(withOutliers(PARTS[name]), await synthetic(SIZES[1][1])),
  );

  test.for([
    [64, "f16", "qwen3"],
    [128, "q8", "qwen3"],
    [256, "f16", "qwen35"],
  ] as const)(
    "attention to everything, %i wide in %s, at awkward sizes",
    async ([headDim, kv, architecture]) => {
      const dims = { embd: 96, heads: 6, kvHeads: 2, headDim };
      const path = await synthetic({ architecture, dims });
      await expectAgreement(denseAttention, path, { kv });
      const [some, all] = await run(denseAttention, path, { device: "cuda", kv }, [37, TOKENS]);
      expect(differingRows(some, all)).toBe(0);
    },
  );

  test("experts of mixed kinds, at awkward sizes", async () => {
    const experts = { ffn_gate_exps: "BF16", other: "Q4_0" } as const;
    const dims = { layers: 1, embd: 96, expertFf: 160, experts: 96, expertsUsed: 3 };
    const path = await synthetic({ architecture: "qwen3moe", types: { experts }, dims });
    await expectAgreement(routedByInput, path);
  });

  test("attention with --kv q8", async () => {
    await expectAgreement(PARTS.attention, await synthetic(SIZES[1][1]), { kv: "q8" });
  });

  test("qwen3next's DeltaNet and attention with YaRN, at awkward sizes", async () => {
    const dims = { embd: 96, gdnKHeads: 2, gdnVHeads: 6, context: 64 };
    const path = await synthetic({ architecture: "qwen3next", ssmIn: true, yarn: 4, dims });
    await expectAgreement(PARTS.DeltaNet, path);
    await expectAgreement(PARTS.attention, path);
  });

  test.for(["F32", "Q2_0", "Q4_K"] as const)(
    "six streams in %s, at awkward sizes",
    async (types) => {
      const path = await synthetic({
        types,
        dims: { hc: 6, hcRank: 256, expertFf: 256, sharedFf: 256 },
      });
      await expectAgreement(PARTS["hyper-connection input"], path);
      await expectAgreement(PARTS["hyper-connection gains"], path);
    },
  );

  test("hyper-connections in F32, at real sizes", async () => {
    const path = await synthetic({ ...SIZES[2][1], types: { small: "F32" } });
    await expectAgreement(PARTS["hyper-connection input"], path);
  });

  test("MXFP4 rows of an odd number of bytes, at awkward sizes", async () => {
    const dims = { layers: 1, embd: 96, expertFf: 160, experts: 5, expertsUsed: 1, vocab: 777 };
    const path = await synthetic({ architecture: "qwen3moe", types: "MXFP4", dims });
    await expectAgreement(PARTS.head, path);
    await expectAgreement(PARTS.experts, path);
  });

  describe("routing among 600 experts, at awkward sizes", () => {
    const dims = { layers: 1, embd: 64, experts: 600, expertsUsed: 16 };
    const model = { architecture: "qwen3moe", dims } as const;
    const allTied: Part = (ops, { embedding }, blueprint) => {
      const [x, out, zeros] = [
        [1, 1],
        [1, 0],
        [10, 0],
      ].map(([copies, scale]) => ops.embed(embedding, copies, scale));
      ops.experts(blueprint!.banks[0], x, zeros, null, onto(out));
      return out;
    };

    test("by the router", async () => expectAgreement(PARTS.experts, await synthetic(model)));
    test("when all tie", async () => expectAgreement(allTied, await synthetic(model)));
  });

  const types = TENSOR_TYPES.filter((type) => addon().formats.includes(blockFormat(type).id));
  describe.for(types)("in %s", (type) => {
    const dims = { layers: 1, embd: 768, expertFf: 512, experts: 6, expertsUsed: 1 };
    const model = { architecture: "qwen3moe", types: type, dims } as const;

    test("a dense matrix and an expert", async () => {
      await expectAgreement(PARTS.head, await synthetic(model));
      await expectAgreement(PARTS.experts, await synthetic(model));
    });

    test.skipIf(blockFormat(type).weights === 1)(
      "a dense matrix loses nothing, and is the same to the bit in any window",
      async () => {
        const path = await synthetic({ ...model, dims: { ...dims, embd: 1024, vocab: 500 } });
        const [expected] = await run(PARTS.head, path, { device: "cpu" }, [TOKENS]);
        const [few, many, prefill] = await run(PARTS.head, path, { device: "cuda" }, [
          4,
          7,
          TOKENS,
        ]);
        expect(differingRows(few, many)).toBe(0);
        expect(errorOf(PARTS.head, expected, few)).toBeLessThan(1e-5);
        expect(errorOf(PARTS.head, expected, prefill)).toBeLessThan(1e-5);
      },
    );

    test("an expert, to the bit", async () => {
      const path = await synthetic(model);
      const [expected] = await run(PARTS.experts, path, { device: "cpu" }, [8]);
      for (const cacheSlots of [6, 2]) {
        const [actual] = await run(PARTS.experts, path, { device: "cuda", cacheSlots }, [2]);
        expect(differingRows(expected, actual)).toBe(0);
      }
    });

    test.skipIf(blockFormat(type).weights === 1)(
      "a prompt's experts, to the bit when the CPU takes a share",
      async () => {
        const path = await synthetic({
          ...model,
          dims: { ...dims, embd: 256, expertFf: 256, experts: 256 },
        });
        const [onCpu] = await run(routedByInput, path, { device: "cpu" }, [TOKENS]);
        const [expected] = await run(routedByInput, path, { device: "cuda" }, [TOKENS]);
        expect(errorOf(routedByInput, onCpu, expected)).toBeLessThan(0.01);
        const share = vi.spyOn(HandOff.prototype, "share");
        const few = { device: "cuda", cacheSlots: 40 } as const;
        const [actual] = await run(routedByInput, path, few, [TOKENS]);
        const [[, , taken]] = share.mock.calls;
        share.mockRestore();
        expect(differingRows(expected, actual)).toBe(0);
        expect(taken.length).toBeGreaterThan(0);
      },
    );
  });
});
