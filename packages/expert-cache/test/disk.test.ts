// The file as a tier: hostile ordering with real reads that are short, refused or cancelled.

import { execFile } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { afterAll, expect, test } from "vitest";
import { Bench, layered, range } from "./fixture.ts";

const BUILT = join(import.meta.dirname, "../../cuda-runtime/build/Release");
// The system's temporary folder is often in RAM, where no read is direct.
const folder = mkdtempSync(join(BUILT, "disk-"));
afterAll(() => rmSync(folder, { recursive: true }));

test.for(["short fail", "no-direct fail"])(
  "every block stays exact on a disk that is: %s",
  async (words) => {
    const script = [join(import.meta.dirname, "disk-run.ts"), join(folder, "blocks.flaky"), "3"];
    const preloads = [process.env.LD_PRELOAD, join(BUILT, "flaky_disk.so")];
    const env = { ...process.env, FLAKY_DISK: words, LD_PRELOAD: preloads.join(" ") };
    const args = ["--import=tsx", "--conditions=@moraine/source", ...script];
    const { stdout } = await promisify(execFile)(process.execPath, args, { env });
    for (const count of Object.values(JSON.parse(stdout))) expect(count).toBeGreaterThan(5);
  },
);

test("RAM follows the totals of a long prompt while nobody reads", async () => {
  const sizes = layered(256, [64]);
  const bench = await Bench.open(sizes);
  const cache = await bench.openCache({ slots: 32, mode: "budget", budgetBytes: 64 * 128 });
  const popular = bench.inTier(cache, "source").slice(0, 60);
  cache.observeTotals(
    range(256).map((block) => (popular.includes(block) ? 100 : 1)),
    1000,
  );
  cache.idle();
  await expect.poll(() => popular.filter((b) => cache.locate(b).tier === "source")).toEqual([]);
  await cache.settle();
  await bench.verify(cache);
});
