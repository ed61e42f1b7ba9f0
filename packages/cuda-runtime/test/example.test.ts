import { execFileSync } from "node:child_process";
import { expect, test } from "vitest";

test("the example runs", () => {
  const flags = ["--import=tsx", "--conditions=@moraine/source"];
  const output = execFileSync(process.execPath, [...flags, "../examples/double-buffer.ts"], {
    cwd: import.meta.dirname,
    encoding: "utf8",
  });
  expect(output).toContain("16 blocks arrived intact");
});
