// What a placement promises. It knows where the pairs' bytes are, and nothing of their maths.

import type { Device, HostMemory, Memory, Stream } from "@moraine/cuda-runtime";
import type { TensorType } from "@moraine/gguf";

export interface MatrixShape {
  readonly type: TensorType;
  /** Weights in a row. */
  readonly columns: number;
  readonly rows: number;
}

export interface Matrix<M extends Memory = Memory> extends MatrixShape {
  readonly memory: M;
}

export interface PairShape {
  readonly down: MatrixShape;
  readonly up: MatrixShape;
}

export interface Pair<M extends Memory = Memory> {
  readonly down: Matrix<M>;
  readonly up: Matrix<M>;
}

export interface PlacementMode {
  /** Give decoding a Q8_0 copy of each F32, F16 or BF16 matrix, where the pair's rows allow it. */
  q8: boolean;
  /** Keep the originals of those copies in RAM, and stage them for prefill. Needs `q8`. */
  host: boolean;
}

export interface PlacementOptions<D extends Device = Device> extends PlacementMode {
  device: D;
  /** The originals, in that device's RAM. They are read only until the placement is ready. */
  pairs: readonly Pair<HostMemory>[];
  /** On the device, if the caller has allocated it: `placementBytes` gives its size. */
  memory?: Memory;
  /** Queues the Q8_0 conversion of a matrix in device memory. Default: threads on the CPU do it. */
  quantize?: (source: Matrix, target: Memory, stream: ReturnType<D["createStream"]>) => void;
  signal?: AbortSignal;
  log?: (message: string) => void;
}

/** One pass over the originals in rising order. It may skip pairs, and stop early. */
export interface Sweep {
  /**
   * The originals in device memory, for work queued on the sweep's stream before `release`.
   * Starts staging the next pair. At most two pairs are held at once.
   */
  acquire(index: number): Pair;
  /** Call once the pair's readers are queued. */
  release(index: number): void;
  /** Releases what is still held. Ending twice is harmless. */
  end(): void;
}

export interface PlacementCounters {
  readonly stagedBytes: number;
  /** How long sweeps' streams stood waiting for a pair, as far as they have run. */
  readonly waitedMilliseconds: number;
}

export interface Placement {
  /** What decoding reads: the Q8_0 copy if there is one, else the original. It never moves. */
  decode(index: number): Pair;
  /** Ends the previous sweep, if it is still open. */
  sweep(stream: Stream): Sweep;
  readonly counters: PlacementCounters;
  /** Waits for staging in flight, then frees everything. */
  close(): Promise<void>;
}
