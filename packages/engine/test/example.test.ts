import { expect, test, vi } from "vitest";

test("the example runs", async () => {
  const write = vi.spyOn(process.stdout, "write").mockReturnValue(true);
  await import("../examples/chat.ts");
  const output = write.mock.calls.map(([text]) => text).join("");
  write.mockRestore();
  expect(output).toMatch(/volcano means .*lava.*\n.*glacier means .*ice.*\n[1-9]\d+ prompt tokens/);
});
