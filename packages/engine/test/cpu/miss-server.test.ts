import { setImmediate, setTimeout } from "node:timers/promises";
import { describe, expect, test } from "vitest";

import { addon, type Pool } from "../../src/backend/addon.ts";
import { offsetOf, pack, sizeOf } from "../../src/backend/structs.ts";
import { ExpertLayer, EXPERTS, FIRST_BLOCK, WIDTH } from "./expert-layer.ts";
import { addresses, copyOf, device, instructionSets, poolFor, Random, zeros } from "./support.ts";

const WINDOW = 8;
const USED = 4;
const POSTED = offsetOf("Mailbox", "posted") / 4;
const SERVED = offsetOf("Mailbox", "served") / 4;

const layers = [
  new ExpertLayer(["Q2_0", "Q2_0", "Q2_0"]),
  new ExpertLayer(["Q4_K", "F16", "Q8_0"]),
];
const inputs = new Random(5).floats(WINDOW * WIDTH);

interface Miss {
  expert: number;
  route: number;
}

/** The GPU's side of the hand-off. */
class Poster {
  readonly #mailbox = zeros(sizeOf("Mailbox") / 4);
  readonly #outputs = zeros(WINDOW * USED * WIDTH);

  /** Without a host table, every expert is read from the bank's file. */
  constructor(pool: Pool, banks: readonly object[], tiers = {}) {
    const handOff = { mailbox: this.#mailbox, inputs, outputs: this.#outputs, waitMilliseconds: 0 };
    pool.attach(
      pack("HandOff", handOff),
      banks.map((bank) => pack("ExpertBank", bank)),
      pack("HostTiers", {
        hostTable: zeros(2 * (FIRST_BLOCK + EXPERTS)),
        copyFunction: { address: device.copyFunction },
        spares: null,
        overflow: zeros((WINDOW * layers[1].bank.blockBytes) / 4),
        pools: 0,
        ...tiers,
      }),
    );
  }

  get answered(): boolean {
    const { ints } = this.#mailbox;
    return Atomics.load(ints, SERVED) === Atomics.load(ints, POSTED);
  }

  post(bank: number, misses: readonly Miss[]): void {
    const { ints } = this.#mailbox;
    this.#outputs.floats.fill(NaN);
    const pairs = misses.flatMap(({ expert, route }) => [expert, route]);
    ints.set([bank, USED, misses.length, ...pairs], POSTED + 1);
    Atomics.add(ints, POSTED, 1);
  }

  async ask(bank: number, misses: readonly Miss[]): Promise<Float32Array[]> {
    this.post(bank, misses);
    while (!this.answered) await setImmediate();
    return misses.map(({ route }) =>
      this.#outputs.floats.slice(route * WIDTH, (route + 1) * WIDTH),
    );
  }
}

const known = new Map<string, Promise<Float32Array>>();

async function expectRight(outputs: Float32Array[], bank: number, misses: readonly Miss[]) {
  for (const [i, { expert, route }] of misses.entries()) {
    const token = Math.floor(route / USED);
    const key = `${bank} ${expert} ${token}`;
    if (!known.has(key)) {
      known.set(key, layers[bank].single(poolFor(1, "portable"), expert, inputs, token));
    }
    const expected = await known.get(key)!;
    const wrong = outputs[i].findIndex((value, j) => value !== expected[j]);
    expect(wrong, `the first wrong entry of route ${route}`).toBe(-1);
  }
}

function randomMisses(random: Random): Miss[] {
  const share = 1 + random.below(12);
  return Array.from({ length: WINDOW * USED }, (_, route) => ({
    route,
    expert: random.below(EXPERTS),
  }))
    .filter(({ route }) => route === 5 || random.below(share) === 0)
    .sort((a, b) => a.expert - b.expert);
}

const banks = layers.map((layer) => layer.bank);

describe.for(instructionSets)("on %s", (set) => {
  test.for([1, 5])(
    "%i threads give the operation's bits, request after request",
    async (threads) => {
      const pool = poolFor(threads, set);
      const poster = new Poster(pool, banks);
      const random = new Random(threads);
      pool.serve();
      for (let request = 0; request < 12; request++) {
        const misses = randomMisses(random);
        await expectRight(await poster.ask(request % 2, misses), request % 2, misses);
      }
      expect(pool.rest().requests).toBe(12);
    },
  );
});

describe("the miss server", () => {
  const pool = poolFor(3);
  const misses = [
    { expert: 4, route: 1 },
    { expert: 4, route: 30 },
    { expert: 2, route: 0 },
  ];

  test("reads experts where the host table says, and counts its work", async () => {
    const blocks = Array.from({ length: EXPERTS }, (_, expert) => layers[0].block(expert).address);
    const table = addresses([...Array<number>(FIRST_BLOCK).fill(0), ...blocks]);
    const poster = new Poster(pool, [layers[0].withoutFile()], { hostTable: table });
    pool.serve();
    const outputs = await poster.ask(0, misses);
    const served = pool.rest();
    await expectRight(outputs, 0, misses);
    expect(served).toMatchObject({ requests: 1, experts: 2 });
    expect(served.microseconds).toBeGreaterThan(0);
    expect(pool.rest()).toMatchObject({ requests: 0, experts: 0, microseconds: 0 });
  });

  test("keeps what it reads from the file in spare buffers, while those last", async () => {
    const { blockBytes } = banks[0];
    const buffer = zeros(blockBytes / 4);
    const offer = { blockBytes, offered: 1, taken: 0, buffers: [buffer.address], blocks: null };
    const spares = copyOf(pack("SpareBuffers", offer));
    const poster = new Poster(pool, banks, { spares, pools: 1 });
    pool.serve();
    const outputs = await poster.ask(0, misses);
    expect(pool.rest().readBytes).toBe(2 * blockBytes);
    await expectRight(outputs, 0, misses);
    const noted = ["taken", "blocks"].map(
      (name) => spares.ints[offsetOf("SpareBuffers", name) / 4],
    );
    expect(noted).toEqual([1, FIRST_BLOCK + 4]);
    expect(Buffer.compare(buffer.bytes, layers[0].block(4).bytes)).toBe(0);
  });

  test("answers only while it serves, and jobs run meanwhile", async () => {
    const poster = new Poster(pool, banks);
    poster.post(0, misses);
    await setTimeout(20);
    expect(poster.answered).toBe(false);
    pool.serve();
    while (!poster.answered) await setImmediate();
    await expectRight([await layers[0].single(pool, 2, inputs, 0)], 0, misses.slice(2));
    expect(pool.rest().requests).toBe(1);
  });

  test("leaves a senseless request unanswered, and serves the next window", async () => {
    const poster = new Poster(pool, banks);
    pool.serve();
    poster.post(0, [{ expert: EXPERTS, route: 0 }]);
    await setTimeout(20);
    expect(poster.answered).toBe(false);
    expect(pool.rest().requests).toBe(0);
    pool.serve();
    await expectRight(await poster.ask(1, misses), 1, misses);
    pool.rest();
  });

  test("needs a mailbox, keeps it while serving, and can be closed then", () => {
    const own = new (addon().Pool)(2, instructionSets[0]);
    expect(() => own.serve()).toThrow("call attach first");
    new Poster(own, banks).post(0, misses);
    own.serve();
    expect(() => new Poster(own, banks)).toThrow("while it serves");
    own.close();
    expect(() => own.serve()).toThrow("the pool is closed");
  });
});
