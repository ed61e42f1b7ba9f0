// Each draft block's logits, against results that llama.cpp gave. `pnpm oracle:drafts --record`
// renews them.

import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { draftSidecarPath } from "../../../../tooling/src/index.ts";
import { DRAFTING, guess, TOLERANCES, writeTrial } from "../../../../tooling/src/oracle/drafts.ts";
import { relativeError, sample } from "../../../../tooling/src/oracle/samples.ts";
import recorded from "./recorded-drafts.json" with { type: "json" };
import {
  DEVICES,
  folder,
  randomTokens,
  reply,
  rewritten,
  synthetic,
  withRuntime,
} from "./support.ts";

const answer = (path: string, options) =>
  withRuntime(path, options, async (runtime) => ({
    tokens: await reply(runtime, randomTokens(30), 6),
    offered: runtime.counters().draft.offered,
  }));

describe.for(DEVICES)("on $device, the draft block", ({ device, available }) => {
  const check = test.skipIf(!available);

  check.for(DRAFTING)("of %s agrees with llama.cpp's", async (architecture) => {
    const model = await writeTrial(architecture, join(folder, `${architecture}-${device}.gguf`));
    const logits = await guess(model, { device, threads: 1 }, 3);
    expect(relativeError(recorded[architecture], sample(logits))).toBeLessThan(TOLERANCES[device]);
  });

  check.for(["qwen35moe", "qwen35"])("of %s changes no token", async (architecture) => {
    const path = await synthetic({ architecture, draft: "inline" });
    const plain = await answer(path, { device, draft: "off" });
    const drafted = await answer(path, { device, draft: "on", cacheSlots: 9 });
    expect(drafted.tokens).toEqual(plain.tokens);
    expect(drafted.offered).toBeGreaterThan(6);
  });
});

describe("Qwen3.5's draft block", () => {
  const architecture = "qwen35moe";
  const offered = async (path: string) =>
    (await answer(path, { device: "cpu", draft: "on" })).offered;
  const without = async (role: string) =>
    rewritten(await synthetic({ architecture, draft: "inline" }), {}, (tensor) => ({
      ...tensor,
      name: tensor.name.replace(role, "unused"),
    }));

  test("needs no final norm of its own", async () => {
    expect(await offered(await without("shared_head_norm"))).toBeGreaterThan(6);
  });

  test("may be announced by a file that lacks it", async () => {
    expect(await offered(await without("nextn"))).toBe(0);
  });

  test("may be in a file of its own, which is not a model", async () => {
    const path = await synthetic({ architecture, draft: "sidecar" });
    const draft = draftSidecarPath(path);
    const plan = (options) => withRuntime(path, options, async (runtime) => runtime.plan);
    expect((await plan({ draft })).experts).toBeGreaterThan((await plan({})).experts);
    await expect(answer(draft, {})).rejects.toThrow("only a draft block");
  });
});
