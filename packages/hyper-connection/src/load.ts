// Fills a placement's memory. Several lanes each take one matrix at a time from the source to its
// homes, so that reading, converting and uploading overlap.

import { availableParallelism } from "node:os";
import type { Device, HostBuffer, HostMemory, Memory } from "@moraine/cuda-runtime";
import type { Matrix, PlacementOptions } from "./contract.ts";
import { Quantizer } from "./quantizer.ts";

/** Starting a worker takes about as long as converting this many weights. */
const WEIGHTS_PER_WORKER = 2 ** 22;
/** Past this, feeding the workers is the limit. */
const MAX_WORKERS = 16;

/** A matrix and its homes. */
export type Homes = { readonly source: Matrix<HostMemory>; readonly q8?: Memory } & (
  | { readonly resident: Memory; readonly ram?: undefined }
  | { readonly ram: HostMemory; readonly resident?: undefined }
);

/** `slots` lend device memory to the `quantize` hook, for originals that live in RAM. */
export async function load<D extends Device>(
  matrices: readonly Homes[],
  slots: readonly Memory[],
  { device, quantize, signal }: PlacementOptions<D>,
): Promise<void> {
  const cpuWeights = matrices
    .filter(({ q8 }) => q8 && !quantize)
    .reduce((sum, { source }) => sum + source.columns * source.rows, 0);
  const workers = Math.floor(
    Math.min(cpuWeights / WEIGHTS_PER_WORKER, availableParallelism(), MAX_WORKERS),
  );
  const largest = (size: (homes: Homes) => number | undefined) =>
    matrices.reduce((most, homes) => Math.max(most, size(homes) ?? 0), 0);
  const inputBytes = largest(({ resident }) => resident?.bytes);
  const outputBytes = quantize ? 0 : largest(({ q8 }) => q8?.bytes);
  const waiting = matrices.toReversed();

  async function runLane(lane: number): Promise<void> {
    const stream = device.createStream() as ReturnType<D["createStream"]>;
    const quantizer = new Quantizer(workers > 0);
    let scratch: HostBuffer | undefined;
    try {
      scratch = await device.allocateHost(inputBytes + outputBytes, { pin: true });
      for (let homes = waiting.pop(); homes; homes = waiting.pop()) {
        signal?.throwIfAborted();
        const { source, resident, ram, q8 } = homes;
        const { bytes } = source.memory;
        // Reading the source may wait for a disk, which the event loop and the driver should not.
        const original = ram ?? scratch.slice(0, bytes);
        await device.copyHost([{ target: original, source: source.memory }]);
        if (resident) stream.copy(resident, original);

        if (q8 && quantize) {
          const memory = resident ?? slots[lane].slice(0, bytes);
          if (!resident) stream.copy(memory, original);
          quantize({ ...source, memory }, q8, stream);
        } else if (q8) {
          const blocks = scratch.slice(inputBytes, q8.bytes);
          await quantizer.quantize(source.type, original.view(), blocks.view());
          stream.copy(q8, blocks);
        }
        await stream.synchronize();
      }
    } finally {
      waiting.length = 0; // after a failure, this stops the other lanes
      stream.free();
      scratch?.free();
      await quantizer.close();
    }
  }

  const lanes = workers > 0 ? workers : slots.length || 2;
  const results = await Promise.allSettled(Array.from({ length: lanes }, (_, n) => runLane(n)));
  for (const result of results) if (result.status === "rejected") throw result.reason;
}
