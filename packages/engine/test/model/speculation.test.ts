// How often a draft block is asked, on a stand-in for the windows that always guesses token 1.

import { expect, test } from "vitest";

import { Speculator } from "../../src/runtime/speculation.ts";
import type { Windows } from "../../src/runtime/windows.ts";

function drafting() {
  let drafts = 0;
  const windows = {
    runDraft: async () => void drafts++,
    candidates: () => undefined,
    logits: async () => Float32Array.of(0, 20, 0),
  };
  const speculator = new Speculator(windows as unknown as Windows, "auto", true);
  /** The drafts and the accepted guesses of so many windows, if the model always picks `token`. */
  return async (count: number, token: number) => {
    const [earlier, { accepted }] = [drafts, speculator.counters];
    for (let i = 0; i < count; i++) {
      await speculator.propose({ earlier: [], tokens: [0], position: 0 }, 100);
      for (let index = 0; speculator.accepts(index, token);) index++;
    }
    return { drafts: drafts - earlier, accepted: speculator.counters.accepted - accepted };
  };
}

test("a useless draft block is tried ever less often, and taken up again once it is right", async () => {
  const decode = drafting();
  await decode(500, 2);
  expect(await decode(960, 2)).toEqual({ drafts: 5, accepted: 0 });
  await decode(300, 1);
  expect((await decode(100, 1)).accepted).toBe(300);
});
