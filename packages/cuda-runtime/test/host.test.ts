import { describe, expect, onTestFinished, test } from "vitest";
import { type HostDeviceOptions, openHostDevice } from "../src/index.ts";
import { deviceSuite } from "./device-suite.ts";

const SEEDS = Array.from({ length: 40 }, (_, seed) => seed);

function open(options?: HostDeviceOptions) {
  const device = openHostDevice(options);
  onTestFinished(() => device.close());
  return device;
}

describe.for([undefined, 1, 2])("the host device with hostile seed %s", (hostileSeed) => {
  deviceSuite(() => openHostDevice({ hostileSeed }));

  test("a stream waits for a task's promise", async () => {
    const stream = open({ hostileSeed }).createStream();
    const order: string[] = [];
    stream.run(() =>
      new Promise((resolve) => setTimeout(resolve, 5)).then(() => void order.push("slow")),
    );
    stream.run(() => void order.push("quick"));
    await stream.synchronize();
    expect(order).toEqual(["slow", "quick"]);
  });

  test("a failure drops the work that depends on it, until `synchronize` reports it", async () => {
    const device = open({ hostileSeed });
    const [first, second] = [device.createStream(), device.createStream()];
    const event = device.createEvent();
    const ran: string[] = [];
    first.run(() => Promise.reject(new Error("broken")));
    first.record(event);
    second.wait(event);
    second.run(() => void ran.push("dependent"));
    await expect(event.synchronize()).rejects.toThrow("broken");
    expect(() => event.done).toThrow("broken");
    await expect(second.synchronize()).rejects.toThrow("broken");
    second.run(() => void ran.push("later"));
    await second.synchronize();
    expect(ran).toEqual(["later"]);
  });
});

describe("the hostile order", () => {
  /** The order in which two streams run a task each, twenty times. */
  async function trace(hostileSeed: number, wait: boolean): Promise<string> {
    const device = open({ hostileSeed });
    const [writer, reader] = [device.createStream(), device.createStream()];
    const written = device.createEvent();
    let order = "";
    for (let round = 0; round < 20; round++) {
      writer.run(() => void (order += "w"));
      writer.record(written);
      if (wait) reader.wait(written);
      reader.run(() => void (order += "r"));
      await Promise.all([reader.synchronize(), writer.synchronize()]);
    }
    return order;
  }

  test("keeps every wait, and exposes a missing one with nearly every seed", async () => {
    let exposed = 0;
    for (const seed of SEEDS) {
      expect(await trace(seed, true)).toBe("wr".repeat(20));
      if ((await trace(seed, false)).startsWith("wr".repeat(20)) === false) exposed++;
    }
    expect(exposed).toBeGreaterThan(0.8 * SEEDS.length);
  });

  test("depends on the seed alone", async () => {
    expect(await trace(7, false)).toBe(await trace(7, false));
    expect(await trace(7, false)).not.toBe(await trace(8, false));
  });

  test("runs work that nobody waits for, in the end", async () => {
    const streams = SEEDS.map((hostileSeed) => open({ hostileSeed }).createStream());
    let ran = 0;
    for (const stream of streams) stream.run(() => void ran++);
    expect(ran).toBeLessThan(streams.length);
    await expect.poll(() => ran, { timeout: 10_000 }).toBe(streams.length);
  });

  test("hands out device memory full of garbage", () => {
    expect(open({ hostileSeed: 1 }).allocate(1000).view()).not.toContain(0);
  });
});

describe("faults", () => {
  test("past the pin limit RAM is plain, until pinned RAM is freed", async () => {
    const device = open({ pinLimitBytes: 100 });
    const pin = () => device.allocateHost(60, { pin: true });
    const [first, second] = [await pin(), await pin()];
    first.free();
    expect([second.pinned, (await pin()).pinned]).toEqual([false, true]);
  });

  test("device memory runs out", () => {
    const device = open({ memoryBytes: 100 });
    const buffer = device.allocate(70);
    expect(device.memory()).toEqual({ free: 30, total: 100 });
    expect(() => device.allocate(31)).toThrow(/Out of device memory/);
    buffer.free();
    expect(device.allocate(100).bytes).toBe(100);
  });

  test("a copy fails when queued, or when it runs", async () => {
    const device = open({ failCopy: ({ source }) => (source.bytes === 1 ? "now" : "later") });
    const stream = device.createStream();
    const copy = (bytes: number) => stream.copy(device.allocate(bytes), device.allocate(bytes));
    expect(() => copy(1)).toThrow(/failCopy/);
    copy(2);
    await expect(stream.synchronize()).rejects.toThrow(/failCopy/);
  });

  test("a failed task does not keep the device from closing", async () => {
    const device = open();
    device.createStream().run(() => Promise.reject(new Error("broken")));
    await expect(device.close()).resolves.toBeUndefined();
  });
});
