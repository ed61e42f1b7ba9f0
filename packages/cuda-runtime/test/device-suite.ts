// What every device promises.

import { mkdtempSync, rmSync, truncateSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterEach, beforeEach, expect, test } from "vitest";
import { type Device, DeviceError, type Memory, openHostDevice } from "../src/index.ts";

const MIB = 2 ** 20;

export function noise(bytes: number, seed = 1): Uint8Array {
  const words = new Uint32Array(Math.ceil(bytes / 4));
  for (let i = 0; i < words.length; i++) words[i] = Math.imul(i + seed, 0x9e3779b1) ^ (i >>> 7);
  return new Uint8Array(words.buffer, 0, bytes);
}

/** Quicker than `toEqual`, which walks a megabyte for seconds. */
export function expectSameBytes(actual: Uint8Array, expected: Uint8Array): void {
  expect(Buffer.compare(actual, expected)).toBe(0);
}

export async function download(device: Device, memory: Memory): Promise<Uint8Array> {
  const ram = await device.allocateHost(memory.bytes, { pin: true });
  const stream = device.createStream();
  stream.copy(ram, memory);
  await stream.synchronize();
  return ram.view();
}

export function deviceSuite(open: () => Device): void {
  let device: Device;
  let folder: string;
  beforeEach(() => {
    device = open();
    folder = mkdtempSync(join(tmpdir(), "moraine-device-"));
  });
  afterEach(async () => {
    await device.close();
    rmSync(folder, { recursive: true });
  });

  function fileOf(bytes: Uint8Array): string {
    const path = join(folder, "data.bin");
    writeFileSync(path, bytes);
    return path;
  }

  test("describes itself", () => {
    const { free, total } = device.memory();
    expect(device.name).not.toBe("");
    expect(free).toBeGreaterThan(0);
    expect(total).toBeGreaterThanOrEqual(free);
  });

  test.for([0, 1, 4096, 5 * MIB + 3])("allocates %i bytes, aligned", async (bytes) => {
    expect(device.allocate(bytes).address % 256).toBe(0);
    const ram = await device.allocateHost(bytes, { pin: true });
    expect([ram.bytes, ram.pinned, ram.hostAddress % 4096]).toEqual([bytes, true, 0]);
    expectSameBytes(ram.view(), new Uint8Array(bytes));
  });

  test("slices share bytes and addresses with their allocation", async () => {
    const ram = await device.allocateHost(100, { pin: true });
    const slice = ram.slice(10).slice(5, 3);
    slice.view().set([1, 2, 3]);
    expect([...ram.view().subarray(14, 19)]).toEqual([0, 1, 2, 3, 0]);
    expect([slice.address - ram.address, slice.hostAddress - ram.hostAddress]).toEqual([15, 15]);
  });

  test.for([
    { bytes: 127, pin: true },
    { bytes: 127, pin: false },
    { bytes: 3 * MIB + 1, pin: true },
    { bytes: 3 * MIB + 1, pin: false },
  ])("copies $bytes bytes in every direction, pinned: $pin", async ({ bytes, pin }) => {
    const [a, b, c] = await Promise.all([1, 2, 3].map(() => device.allocateHost(bytes, { pin })));
    const [x, y] = [device.allocate(bytes), device.allocate(bytes + 3).slice(3)];
    a.view().set(noise(bytes));
    const stream = device.createStream();
    stream.copy(x, a);
    stream.copy(y, x);
    stream.copy(b, y);
    stream.copy(c, b);
    await stream.synchronize();
    expectSameBytes(c.view(), noise(bytes));
  });

  test("fills device memory, pinned RAM and plain RAM", async () => {
    const bytes = 2 * MIB + 7;
    const rams = [true, false].map((pin) => device.allocateHost(bytes, { pin }));
    for (const memory of [device.allocate(bytes), ...(await Promise.all(rams))]) {
      const stream = device.createStream();
      stream.fill(memory, 1);
      stream.fill(memory.slice(1, bytes - 2), 200);
      await stream.synchronize();
      expectSameBytes(
        await download(device, memory),
        new Uint8Array(bytes).fill(1).fill(200, 1, -1),
      );
    }
  });

  test("copies from a mapped file, and never to it", async () => {
    const file = device.mapFile(fileOf(noise(MIB + 5)));
    const memory = device.allocate(MIB);
    const stream = device.createStream();
    stream.copy(memory, file.slice(5));
    await stream.synchronize();
    expectSameBytes(await download(device, memory), noise(MIB + 5).subarray(5));
    expect(() => file.address).toThrow(/not pinned/);
    expect(() => stream.copy(file.slice(5), memory)).toThrow(/read-only/);
    expect(() => stream.fill(file, 0)).toThrow(/read-only/);
  });

  test("maps an empty file, and one too large for a single view", () => {
    const path = fileOf(new Uint8Array());
    expect(device.mapFile(path).view()).toHaveLength(0);
    truncateSync(path, 9 * 2 ** 30 - 3);
    writeFileSync(path, Uint8Array.of(7, 8, 9), { flag: "a" });
    const file = device.mapFile(path);
    expect([...file.slice(file.bytes - 4).view()]).toEqual([0, 7, 8, 9]);
    expect(file.slice(2 ** 30 - 1, 2 ** 31).view().length).toBe(2 ** 31);
    expect(() => file.view()).toThrow(DeviceError);
  });

  test("says why a file cannot be mapped", () => {
    expect(() => device.mapFile(join(folder, "absent"))).toThrow(/absent: No such file/);
    expect(() => device.mapFile(folder)).toThrow(/not a regular file/);
  });

  test("copyHost gathers many small runs and one large one", async () => {
    const data = noise(9 * MIB);
    const file = device.mapFile(fileOf(data));
    const ram = await device.allocateHost(data.length);
    const run = (offset: number, bytes?: number) => ({
      target: ram.slice(offset, bytes),
      source: file.slice(offset, bytes),
    });
    const small = Array.from({ length: 1000 }, (_, index) => run(index * 3001, 3001));
    await device.copyHost([...small, run(0, 0), run(1000 * 3001)]);
    expectSameBytes(ram.view(), data);
  });

  test("events order one stream against another", async () => {
    const rounds = 200;
    const slot = device.allocate(4096);
    const results = await device.allocateHost(rounds * 4096, { pin: true });
    const [writer, reader] = [device.createStream(), device.createStream()];
    const [written, read] = [device.createEvent(), device.createEvent()];
    const expected = new Uint8Array(results.bytes);
    for (let round = 0; round < rounds; round++) {
      writer.wait(read);
      writer.fill(slot, round);
      writer.record(written);
      reader.wait(written);
      reader.copy(results.slice(round * 4096, 4096), slot);
      reader.record(read);
      expected.fill(round, round * 4096);
    }
    await read.synchronize();
    expect([written.done, read.done]).toEqual([true, true]);
    expectSameBytes(results.view(), expected);
  });

  test("an event that was never recorded is done, and a polled one gets done", async () => {
    const event = device.createEvent();
    expect(event.done).toBe(true);
    await event.synchronize();
    const ram = await device.allocateHost(8, { pin: true });
    const stream = device.createStream();
    stream.fill(ram, 5);
    stream.record(event);
    await expect.poll(() => event.done, { interval: 1, timeout: 10_000 }).toBe(true);
    expect(ram.view()[7]).toBe(5);
  });

  test("a wait outlives a new recording, and the freeing of its event and stream", async () => {
    const ram = await device.allocateHost(4 * MIB, { pin: true });
    const [busy, idle] = [device.createStream(), device.createStream()];
    const event = device.createEvent();
    busy.fill(ram, 9);
    busy.record(event);
    const waiting = event.synchronize();
    idle.record(event);
    event.free();
    busy.free();
    await waiting;
    expect(ram.view().at(-1)).toBe(9);
  });

  test("times the work between two events", async () => {
    const [start, end] = [1, 2].map(() => device.createEvent({ timing: true }));
    const untimed = device.createEvent();
    const stream = device.createStream();
    expect(() => end.millisecondsSince(start)).toThrow(DeviceError);
    stream.record(start);
    stream.fill(device.allocate(4 * MIB), 0);
    stream.record(end);
    stream.record(untimed);
    await stream.synchronize();
    expect(end.millisecondsSince(start)).toBeGreaterThan(0);
    expect(() => untimed.millisecondsSince(start)).toThrow(DeviceError);
  });

  test.for([
    [-1, 1],
    [0, 101],
    [100, 1],
    [101, undefined],
    [0.5, 1],
    [0, NaN],
    [5, -1],
  ] as const)("refuses the slice at %d of %d bytes", ([offset, bytes]) => {
    expect(() => device.allocate(200).slice(50, 100).slice(offset, bytes)).toThrow(/out of range/);
  });

  test("refuses bad sizes, overlaps and another device's objects", async () => {
    const memory = device.allocate(100);
    const stream = device.createStream();
    expect(() => device.allocate(-1)).toThrow(DeviceError);
    await expect(device.allocateHost(1.5)).rejects.toThrow(DeviceError);
    await expect(device.allocateHost(2 ** 50)).rejects.toThrow(/Cannot allocate/);
    expect(() => stream.fill(memory, 256)).toThrow(DeviceError);
    expect(() => stream.copy(memory, device.allocate(99))).toThrow(/99 bytes into 100/);
    expect(() => stream.copy(memory.slice(0, 60), memory.slice(40))).toThrow(/overlaps/);

    const other = openHostDevice();
    expect(() => stream.copy(memory, other.allocate(100))).toThrow(/another device/);
    expect(() => stream.wait(other.createEvent())).toThrow(DeviceError);
    await other.close();
  });

  test("any use after free throws, and views become empty", async () => {
    const ram = await device.allocateHost(64, { pin: true });
    const [slice, view] = [ram.slice(0, 8), ram.view()];
    const live = await device.allocateHost(8);
    const [stream, freedStream] = [device.createStream(), device.createStream()];
    const event = device.createEvent();
    for (const resource of [ram, ram, freedStream, event]) resource.free();

    expect(view).toHaveLength(0);
    const uses = [
      () => slice.address,
      () => slice.hostAddress,
      () => slice.view(),
      () => slice.slice(1),
      () => stream.copy(live, slice),
      () => stream.fill(slice, 0),
      () => stream.record(event),
      () => event.done,
      () => freedStream.fill(live, 0),
    ];
    for (const use of uses) expect(use).toThrow(/after it was freed/);
    await expect(freedStream.synchronize()).rejects.toThrow(DeviceError);
    await expect(device.copyHost([{ target: live, source: slice }])).rejects.toThrow(DeviceError);
  });

  test("copies in flight survive the freeing of their memory", async () => {
    const bytes = 16 * MIB;
    const pinned = () => device.allocateHost(bytes, { pin: true });
    const [source, first, second] = await Promise.all([pinned(), pinned(), pinned()]);
    const middle = device.allocate(bytes);
    source.view().set(noise(bytes));
    const stream = device.createStream();
    stream.copy(middle, source);
    stream.copy(first, middle);
    const copying = device.copyHost([{ target: second, source }]);
    source.free();
    middle.free();
    await Promise.all([stream.synchronize(), copying]);
    expectSameBytes(first.view(), noise(bytes));
    expectSameBytes(second.view(), noise(bytes));
  });

  test("closing waits for work in flight, then frees everything", async () => {
    const ram = await device.allocateHost(8 * MIB, { pin: true });
    const stream = device.createStream();
    stream.copy(device.allocate(ram.bytes), ram);
    const late = device.allocateHost(8 * MIB, { pin: true });
    const waiting = stream.synchronize();
    await Promise.all([device.close(), device.close(), waiting]);
    for (const memory of [ram, await late]) expect(() => memory.view()).toThrow(/freed/);
    expect(() => device.allocate(1)).toThrow(/closed/);
  });
}
