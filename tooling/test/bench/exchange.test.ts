import { openHostDevice } from "@moraine/cuda-runtime";
import { expect, test } from "vitest";
import { benchExchange, formatExchangeTable } from "../../src/bench/exchange.ts";

test("each arm of the exchange benchmark does its own work", async () => {
  const device = openHostDevice();
  const timings = await benchExchange(device, { exchanges: 10, blockBytes: 100, batches: 2 });
  await device.close();
  expect(timings.map((timing) => timing.hostCopyBytes)).toEqual([1000, 1000, 0, 0]);
  expect(timings.flatMap((timing) => timing.milliseconds).every((time) => time > 0)).toBe(true);
});

test("its table compares arms that differ in one switch", () => {
  const table = formatExchangeTable([
    { rotate: false, duplex: true, milliseconds: [9, 9], hostCopyBytes: 1000 },
    { rotate: true, duplex: false, milliseconds: [5, 7], hostCopyBytes: 0 },
    { rotate: true, duplex: true, milliseconds: [3, 3], hostCopyBytes: 0 },
  ]);
  expect(table).toContain("| on | on | 3.00 | 3.00 | 0 | 3.00× | 2.00× |");
});
