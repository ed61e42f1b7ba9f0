// What only the simulated GPU can show: a system that gives less than the engine asks for.

import { afterEach, describe, expect, test, vi } from "vitest";

import { planModel } from "../../src/index.ts";
import { MIB } from "../../src/sizes.ts";
import { isSimulated, randomTokens, reply, synthetic, withRuntime } from "./support.ts";

afterEach(() => void vi.unstubAllEnvs());

describe.skipIf(!isSimulated)("on simulated cuda", () => {
  // After a refusal, the simulator also fails every allocation of VRAM.
  test.for([{}, { residentExperts: true }, { residentBudgetGib: 0.008 }])(
    "little pinned RAM, or none, changes no token, with %o",
    async (mode) => {
      const path = await synthetic({ dims: { experts: 256, expertFf: 128 } });
      const options = { device: "cuda", cacheSlots: 100, ...mode } as const;
      const answer = () =>
        withRuntime(path, options, async (runtime) => ({
          tokens: await reply(runtime, randomTokens(20), 4),
          ram: runtime.plan.ram,
        }));
      const { tokens, ram } = await answer();
      const [control, experts] = ["inputs and outputs", "experts"].map(
        (part) => ram.find(({ name }) => name === part)!.bytes,
      );
      for (const limit of [
        0,
        control + 8192,
        control + experts / 2,
        (control + experts) / 2,
        1024 * MIB,
      ]) {
        vi.stubEnv("MORAINE_SIMULATED_PIN_BYTES", String(Math.floor(limit)));
        expect((await answer()).tokens, `after ${limit} bytes`).toEqual(tokens);
      }
    },
  );

  test("a display keeps its margin, also under --vram-gib", async () => {
    const path = await synthetic();
    vi.stubEnv("MORAINE_SIMULATED_DISPLAY", "1");
    const { notes } = await planModel(path, { vramGib: 1024, context: 64 });
    expect(notes.join()).toMatch(/beside a margin for the display/);
  });
});
