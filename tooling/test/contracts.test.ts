import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { contracts, CONTRACTS_FILE } from "../src/contracts.ts";

test("the engine's view of its native code is current; if not, run `pnpm contracts`", () => {
  expect(readFileSync(CONTRACTS_FILE, "utf8")).toBe(contracts());
});
