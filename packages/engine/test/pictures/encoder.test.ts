// The encoder's rows, and the logits after a picture, against results that llama.cpp gave.
// `pnpm oracle:pictures --record` renews them.

import { mkdtemp } from "node:fs/promises";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import * as trials from "../../../../tooling/src/oracle/pictures.ts";
import { relativeError, sample } from "../../../../tooling/src/oracle/samples.ts";
import { DEVICES, folder, isSimulated } from "../model/support.ts";
import recorded from "./recorded.json" with { type: "json" };

const { look, REAL_CASE, TINY_CASES, TOLERANCES } = trials;
const write = async (one) => trials.writeTrial(one, await mkdtemp(join(folder, "trial-")));

describe.for(DEVICES)("pictures on $device", ({ device, available }) => {
  const check = test.skipIf(!available);
  const options = { device, threads: 2, kv: device === "cpu" ? "f32" : "f16" } as const;
  const cases = device === "cuda" && !isSimulated ? [...TINY_CASES, REAL_CASE] : TINY_CASES;

  check.for(cases)("agree with llama.cpp: $name", async (one) => {
    const actual = await look(await write(one), options);
    const limits = TOLERANCES[device === "cpu" ? "exact" : "rounded"];
    for (const kind of ["rows", "logits"]) {
      expect(relativeError(recorded[one.name][kind], sample(actual[kind]))).toBeLessThan(
        limits[kind],
      );
    }
  });

  check("a chunk that ends inside one changes no bit", async () => {
    const trial = await write(TINY_CASES[4]);
    const whole = await look(trial, options);
    for (const cut of isSimulated ? [9] : [4, 9, 17, 29]) {
      expect(await look(trial, { ...options, threads: 1, cacheSlots: 9 }, cut)).toEqual(whole);
    }
  });
});
