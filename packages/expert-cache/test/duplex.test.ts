// An exchange must use both directions of the link at once.

import { openHostDevice } from "@moraine/cuda-runtime";
import { expect, onTestFinished, test } from "vitest";
import { openExpertCache } from "../src/index.ts";

test("newcomers arrive while later victims are still being written back", async () => {
  const device = openHostDevice();
  onTestFinished(() => device.close());
  const pieces = [{ offset: 0, source: await device.allocateHost(64) }];
  const source = { sizes: new Int32Array(32).fill(64), pieces: () => pieces };
  const streams = [];
  const createStream = device.createStream.bind(device);
  device.createStream = () => streams[streams.push(createStream()) - 1];
  const options = { slots: 16, mode: "resident", maxLoanBytes: Infinity } as const;
  const cache = await openExpertCache({ device, source, ...options });
  const blocksIn = (tier) => [...source.sizes.keys()].filter((b) => cache.locate(b).tier === tier);
  const [victims, newcomers] = [blocksIn("device"), blocksIn("host")];

  // The ninth write-back is held up, and all after it.
  let release;
  const held = new Promise((resolve) => (release = resolve));
  const [, evictions] = streams;
  const copy = evictions.copy.bind(evictions);
  let copies = 0;
  evictions.copy = (target, from) => {
    if (++copies === 9) evictions.run(() => held);
    copy(target, from);
  };
  const done = cache.exchange(victims.map((victim, i) => ({ victim, newcomer: newcomers[i] })));
  try {
    await expect.poll(() => cache.counters.exchanges).toBe(8);
  } finally {
    release();
    await done;
  }
  expect(blocksIn("device")).toEqual(newcomers);
  await cache.close();
});
