// Results of llama.cpp that are recorded for the tests, and the distance from them.

import { writeFile } from "node:fs/promises";
import { join } from "node:path";

const TESTS = join(import.meta.dirname, "../../../packages/engine/test");

/** Enough of a result to hold the code to, and little enough to store. */
export function sample(values: Float32Array): number[] {
  const stride = 1 | Math.floor(values.length / 150);
  return Array.from(
    values.filter((_, i) => i % stride === 0),
    (value) => Number(value.toFixed(5)),
  );
}

/** The RMS of the error, as a share of that of the expected values. */
export function relativeError(expected: ArrayLike<number>, actual: ArrayLike<number>): number {
  let [error, size] = [expected.length === actual.length ? 0 : NaN, 0];
  for (let i = 0; i < expected.length; i++) {
    error += (expected[i] - actual[i]) ** 2;
    size += expected[i] ** 2;
  }
  return Math.sqrt(error / size);
}

/** Writes a JSON object with a line for each case, at a path under the engine's tests. */
export async function writeSamples(
  path: string,
  cases: ReadonlyMap<string, unknown>,
): Promise<void> {
  const lines = Array.from(cases, (entry) => entry.map((part) => JSON.stringify(part)).join(": "));
  await writeFile(join(TESTS, path), `{\n${lines.join(",\n")}\n}\n`);
}
