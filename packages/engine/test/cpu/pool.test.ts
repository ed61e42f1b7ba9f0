import { execFile } from "node:child_process";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { promisify } from "node:util";
import { describe, expect, test, vi } from "vitest";

import { addon, type CpuProgram, findBuilt } from "../../src/backend/addon.ts";
import { pack } from "../../src/backend/structs.ts";
import { copyOf, instructionSets, poolFor, Random, zeros } from "./support.ts";

const native = addon();
const open = (threads: number) => new native.Pool(threads, instructionSets[0]);

/** Adds 1 to every entry of `sums`, in work that the threads share. */
function counter(times: number) {
  const rows = 4096;
  const ones = copyOf(new Float32Array(rows * 64).fill(1 / 8));
  const sums = zeros(rows);
  const matrix = { data: ones, format: 0, rows, columns: 64, rowBytes: 256 };
  const residual = { data: sums, gains: null, streams: 1, scale: 1 };
  const args = pack("ProjectAddArgs", { x: ones, matrix, residual, tokens: 1 });
  const program = native.compile(
    Array.from({ length: times }, () => ({ name: "ProjectAdd", args })),
  );
  return { program, counts: () => [...new Set(sums.floats)] };
}

/** The scheduler's letter for each of this process's pool threads. */
function threadStates(): string[] {
  return readdirSync("/proc/self/task")
    .map((task) => /\(moraine-cpu\) (.)/.exec(readFileSync(`/proc/self/task/${task}/stat`, "utf8")))
    .flatMap((match) => (match ? [match[1]] : []));
}

async function runScript(body: string): Promise<string> {
  const load = `const native = require(${JSON.stringify(findBuilt("engine.node"))});`;
  const script = `${load} const load = ${JSON.stringify(load)}; ${body}`;
  const { stdout } = await promisify(execFile)(process.execPath, ["--expose-gc", "-e", script]);
  return stdout.trim();
}

describe("a pool's life", () => {
  test.runIf(existsSync("/proc/self/task"))(
    "idle threads sleep, wake, and end on close",
    async () => {
      const pool = open(3);
      const { program, counts } = counter(5);
      for (const total of [5, 10]) {
        await vi.waitFor(() => expect(threadStates()).toEqual(["S", "S", "S"]), 30_000);
        await pool.run(program);
        expect(counts()).toEqual([total]);
      }
      pool.close();
      await vi.waitFor(() => expect(threadStates()).toEqual([]), 30_000);
    },
  );

  test("close settles every job: those that ran resolve, and the others are refused", async () => {
    const pool = open(2);
    const { program, counts } = counter(50);
    const jobs = Array.from({ length: 100 }, () => pool.run(program));
    const outcomes = Promise.allSettled(jobs);
    await setTimeout(5);
    pool.close();
    pool.close();
    const refused = (await outcomes).filter((outcome) => outcome.status === "rejected");
    expect(counts()).toEqual([50 * (100 - refused.length)]);
    for (const { reason } of refused) expect(String(reason)).toContain("closed before the job");
    expect(() => pool.run(program)).toThrow("the pool is closed");
  });

  test("a job keeps Node running, even once its pool and program are garbage", async () => {
    const body = `new native.Pool(2, "portable").run(native.compile([])).then(() => {
      console.log("done"); gc(); setImmediate(gc); }); gc();`;
    expect(await runScript(body)).toBe("done");
  });

  test("an idle pool does not keep Node running", async () => {
    expect(await runScript(`globalThis.pool = new native.Pool(2, "portable");`)).toBe("");
  });

  test("a worker can be ended while its pool has jobs", async () => {
    const inner = `const pool = new native.Pool(2, "portable"), program = native.compile([]);
      const again = () => pool.run(program).then(again);
      for (let i = 0; i < 50; i++) again();
      require("node:worker_threads").parentPort.postMessage(0);`;
    const body = `const { Worker } = require("node:worker_threads");
      const worker = new Worker(load + ${JSON.stringify(inner)}, { eval: true });
      worker.on("message", () => worker.terminate().then(() => console.log("ended")));`;
    expect(await runScript(body)).toBe("ended");
  });
});

describe("jobs", () => {
  test.for([1, 2, 24])("run whole and in order on %i threads", async (threads) => {
    const pool = open(threads);
    const { program, counts } = counter(10);
    const order: number[] = [];
    const indices = Array.from({ length: 20 }, (_, i) => i);
    await Promise.all(indices.map((i) => pool.run(program).then(() => order.push(i))));
    pool.close();
    expect(order).toEqual(indices);
    expect(counts()).toEqual([200]);
  });

  test("give each operation's time when asked", async () => {
    const { program } = counter(3);
    expect(await poolFor(2).run(program)).toBeUndefined();
    const times = await poolFor(2).run(program, true);
    expect([...times!].map((time) => time > 0)).toEqual([true, true, true]);
  });

  test.for([0, 1, 1000])("gather %i rows, on the pool and on the caller", async (count) => {
    const random = new Random(9);
    const table = random.floats(90 * 500);
    const rows = Float64Array.from({ length: count }, () => random.below(2000));
    const expected = [...rows].flatMap((row) => [
      ...table.bytes.subarray(90 * row, 90 * (row + 1)),
    ]);
    const [here, there] = [zeros(90 * 250), zeros(90 * 250)];
    const from = { table: table.address, rowBytes: 90, rows, cold: rows.subarray(count / 2) };
    native.gather({ target: here.address, ...from });
    await poolFor(2).gather({ target: there.address, ...from });
    for (const { bytes } of [here, there]) {
      expect(Buffer.compare(bytes.subarray(0, 90 * count), Uint8Array.from(expected))).toBe(0);
    }
  });
});

describe("mistakes are named", () => {
  const embed = (table: object) => [
    { name: "Embed", args: pack("EmbedArgs", { table, out: null, copies: 1, scale: 1 }) },
  ];
  const table = { data: null, format: 8, rows: 1, columns: 64, rowBytes: 68 };
  const rows = Float64Array.of(-1);
  const gather = { target: 0, table: 0, rowBytes: 1, rows, cold: rows };

  test.for<[string, () => unknown]>([
    ["threads must be from 1", () => open(0)],
    ["threads must be a whole number", () => open(1.5)],
    ['no instruction set "mmx"', () => new native.Pool(1, "mmx")],
    ['operation named "Sing"', () => native.compile([{ name: "Sing", args: new Uint8Array() }])],
    ["bytes, not 3", () => native.compile([{ name: "Norm", args: new Uint8Array(3) }])],
    ["cannot decode GGUF type 99", () => native.compile(embed({ ...table, format: 99 }))],
    ["cannot hold a row of 40 weights", () => native.compile(embed({ ...table, columns: 40 }))],
    ["must be the result of compile", () => poolFor(2).run({} as CpuProgram)],
    ["each of rows must be a whole number", () => native.gather(gather)],
  ])("%s", ([message, mistake]) => {
    expect(mistake).toThrow(message);
  });
});
