import { blockFormat, dequantize, TENSOR_TYPES } from "@moraine/gguf";
import { describe, expect, test } from "vitest";

import { addon, type Pool } from "../../src/backend/addon.ts";
import { multiply } from "./reference.ts";
import { copyOf, from, instructionSets, poolFor, Random } from "./support.ts";
import { relativeError, run, zeros } from "./support.ts";

async function project(pool: Pool, matrix: { rows: number }, x: object, tokens: number) {
  const out = zeros(tokens * matrix.rows + 4);
  await run(pool, "Project", { x, matrices: [matrix], outs: [out], count: 1, tokens });
  expect(out.ints.subarray(-4), "the floats after the output").toEqual(new Int32Array(4));
  return out.floats.subarray(0, -4);
}

test("the kernels decode every type that a file may hold", () => {
  const ids = TENSOR_TYPES.map((type) => blockFormat(type).id);
  expect(new Set(addon().formats)).toEqual(new Set(ids));
});

describe.for(TENSOR_TYPES)("%s", (type) => {
  const unit = Math.max(8, blockFormat(type).weights);

  test("decodes to the weights that @moraine/gguf gives", async () => {
    const table = new Random(1).matrix(type, 8, 1024);
    const out = zeros(8 * 1024);
    await run(poolFor(1), "Embed", { table, out, copies: 1, scale: 1 });
    expect(relativeError(out.floats, dequantize(type, table.bytes))).toBe(0);
  });

  test.for([
    { rows: 1, columns: unit },
    { rows: 7, columns: 3 * unit },
    { rows: 70, columns: 512 + unit },
  ])("multiplies $rows × $columns, with the same bits everywhere", async ({ rows, columns }) => {
    const tokens = 15; // a tile of every size
    const random = new Random(rows);
    const matrix = random.matrix(type, rows, columns);
    const x = random.floats(tokens * columns);
    x.floats.fill(0, columns, columns + 32);

    const plain = await project(poolFor(1, "portable"), matrix, x, tokens);
    const expected = [0, 1].flatMap((t) =>
      multiply(type, matrix.bytes, x.floats.subarray(t * columns, (t + 1) * columns)),
    );
    expect(relativeError(plain.subarray(0, 2 * rows), expected)).toBeLessThan(1e-5);

    for (const set of instructionSets) {
      expect(await project(poolFor(3, set), matrix, x, tokens), set).toEqual(plain);
      const alone = await project(poolFor(1, set), matrix, from(x, 2 * columns), 1);
      expect(alone, set).toEqual(plain.subarray(2 * rows, 3 * rows));
    }
  });
});

describe.for(instructionSets)("on %s", (set) => {
  test.for(["Q8_0", "Q6_K", "Q5_1"] as const)(
    "the largest %s codes do not overflow",
    async (type) => {
      const matrix = new Random(1).matrix(type, 1, 256);
      const { bytes } = blockFormat(type);
      matrix.bytes.fill(type === "Q8_0" ? 0x80 : 0xff);
      for (let at = 0; at < matrix.bytes.length; at += bytes) {
        if (type === "Q6_K") matrix.bytes.set([0, 0x3c], at + bytes - 2);
        else matrix.bytes.set(type === "Q5_1" ? [0, 0x3c, 0, 0x3c] : [0, 0x3c], at);
      }
      matrix.data.bytes.set(matrix.bytes);
      const x = copyOf(new Float32Array(256).fill(-127));
      const out = await project(poolFor(1, set), matrix, x, 1);
      expect([...out]).toEqual(multiply(type, matrix.bytes, x.floats));
    },
  );

  test("the bytes between rows are not taken for weights", async () => {
    const random = new Random(2);
    const matrix = random.matrix("Q8_0", 5, 32);
    const data = copyOf(new Uint8Array(5 * 80).fill(0xff));
    for (let row = 0; row < 5; row++) {
      data.bytes.set(matrix.bytes.subarray(34 * row, 34 * (row + 1)), 80 * row);
    }
    const spaced = { ...matrix, data, rowBytes: 80 };
    const x = random.floats(32);
    const pool = poolFor(1, set);
    expect(await project(pool, spaced, x, 1)).toEqual(await project(pool, matrix, x, 1));
  });
});
