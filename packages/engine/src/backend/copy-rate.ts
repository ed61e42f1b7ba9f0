import type { Device, Memory } from "@moraine/cuda-runtime";

/** Bytes a second over `copies` copies, after one that is not timed: an idle link runs slower. */
export async function copyRate(
  device: Device,
  target: Memory,
  source: Memory,
  copies: number,
): Promise<number> {
  const stream = device.createStream();
  const [start, end] = [0, 1].map(() => device.createEvent({ timing: true }));
  stream.copy(target, source);
  stream.record(start);
  for (let copy = 0; copy < copies; copy++) stream.copy(target, source);
  stream.record(end);
  await stream.synchronize();
  const milliseconds = end.millisecondsSince(start);
  for (const resource of [stream, start, end]) resource.free();
  return (1000 * copies * source.bytes) / milliseconds;
}
