// What only the simulated GPU can show: a system that gives less than the engine asks for.

import { afterEach, describe, expect, test, vi } from "vitest";

import { isSimulated, randomTokens, reply, synthetic, withRuntime } from "./support.ts";

const MIB = 2 ** 20;

afterEach(() => void vi.unstubAllEnvs());

describe.skipIf(!isSimulated)("on simulated cuda", () => {
  test.for([false, true])(
    "little pinned RAM changes no token, with resident experts: %s",
    async (residentExperts) => {
      const path = await synthetic({ dims: { experts: 128, expertFf: 128 } });
      const options = { device: "cuda", cacheSlots: 100, residentExperts } as const;
      const answer = () =>
        withRuntime(path, options, (runtime) => reply(runtime, randomTokens(40), 6));
      const expected = await answer();
      for (const limit of [3, 5, 8]) {
        vi.stubEnv("MORAINE_SIMULATED_PIN_BYTES", String(limit * MIB));
        expect(await answer()).toEqual(expected);
      }
    },
  );

  test("none at all is refused by name", async () => {
    vi.stubEnv("MORAINE_SIMULATED_PIN_BYTES", "0");
    const loading = withRuntime(await synthetic(), { device: "cuda" }, async () => {});
    await expect(loading).rejects.toThrow(/refused to pin/);
  });
});
