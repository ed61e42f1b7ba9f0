import { expect, test, vi } from "vitest";

test("the example runs", async () => {
  const log = vi.spyOn(console, "log").mockImplementation(() => {});
  await import("../examples/convert.ts");
  expect(log.mock.calls).toEqual([["up.weight is Q8_0; its third row starts with 1.995"]]);
});
