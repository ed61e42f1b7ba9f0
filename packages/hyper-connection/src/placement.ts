// Allocates what the layout asks for, has it loaded, and hands out pairs to decoding and to sweeps.

import type { Device, HostMemory, Memory, Resource, Stream } from "@moraine/cuda-runtime";
import type {
  Matrix,
  Pair,
  Placement,
  PlacementCounters,
  PlacementOptions,
  Sweep,
} from "./contract.ts";
import { layOut, matrixBytes, type MatrixLayout, type Range, SIDES } from "./layout.ts";
import { type Homes, load } from "./load.ts";
import { type Cargo, Stager } from "./stager.ts";

type PlacedMatrix = Homes & { readonly staged?: Range };
type PlacedPair = Record<(typeof SIDES)[number], PlacedMatrix>;

function within<M extends Memory>(memory: M, { offset, bytes }: Range): M {
  return memory.slice(offset, bytes) as M;
}

function checkSizes(pairs: readonly Pair[]): void {
  for (const [index, pair] of pairs.entries()) {
    for (const side of SIDES) {
      const { type, columns, rows, memory } = pair[side];
      const bytes = matrixBytes(pair[side]);
      if (memory.bytes === bytes) continue;
      throw new RangeError(
        `Pair ${index}, ${side}: ${rows} ${type} rows of ${columns} take ${bytes} bytes, not ${memory.bytes}`,
      );
    }
  }
}

/** Puts the pairs where the mode says. On failure or cancellation, nothing stays allocated. */
export async function placePairs<D extends Device>(
  options: PlacementOptions<D>,
): Promise<Placement> {
  const { device, pairs, signal, log } = options;
  const layout = layOut(pairs, options);
  checkSizes(pairs);
  signal?.throwIfAborted();

  const buffers: (Memory & Resource)[] = options.memory
    ? []
    : [device.allocate(layout.deviceBytes)];
  const vram = (options.memory ?? buffers[0]).slice(0, layout.deviceBytes);
  try {
    const ram = await device.allocateHost(layout.hostBytes, { pin: layout.hostBytes > 0 });
    buffers.push(ram);
    if (ram.bytes > 0 && !ram.pinned) {
      const mib = Math.ceil(ram.bytes / 2 ** 20);
      log?.(`Could not pin ${mib} MiB for the hyper-connections, so long prompts will be slower.`);
    }

    const place = (source: Matrix<HostMemory>, { original, staged, q8 }: MatrixLayout) => ({
      source,
      q8: q8 && within(vram, q8),
      ...(staged ? { staged, ram: within(ram, original) } : { resident: within(vram, original) }),
    });
    const placed = layout.pairs.map(({ down, up }, index) => ({
      down: place(pairs[index].down, down),
      up: place(pairs[index].up, up),
    }));
    const slots = layout.slots.map((slot) => within(vram, slot));
    await load(
      placed.flatMap(({ down, up }) => [down, up]),
      slots,
      options,
    );
    return new LoadedPlacement(placed, new Stager(device, slots, placed.map(cargoOf)), buffers);
  } catch (error) {
    for (const buffer of buffers) buffer.free();
    throw error;
  }
}

function cargoOf({ down, up }: PlacedPair): Cargo {
  return [down, up].flatMap(({ ram, staged }) =>
    ram && staged ? { source: ram, place: staged } : [],
  );
}

function mapPair({ down, up }: PlacedPair, pick: (matrix: PlacedMatrix) => Matrix): Pair {
  return { down: pick(down), up: pick(up) };
}

class LoadedPlacement implements Placement {
  readonly counters: PlacementCounters;
  #sweep: Sweep | undefined;
  #closing: Promise<void> | undefined;

  constructor(
    private readonly pairs: readonly PlacedPair[],
    private readonly stager: Stager,
    private readonly buffers: readonly Resource[],
  ) {
    this.counters = {
      get stagedBytes() {
        return stager.stagedBytes;
      },
      get waitedMilliseconds() {
        return stager.timer.milliseconds;
      },
    };
  }

  decode(index: number): Pair {
    return mapPair(this.#pair(index), ({ source, q8, resident }) =>
      q8 ? { ...source, type: "Q8_0", memory: q8 } : { ...source, memory: resident! },
    );
  }

  sweep(stream: Stream): Sweep {
    this.#checkOpen();
    this.#sweep?.end();
    const { stager } = this;
    const held = new Set<number>();
    let next = 0;

    const sweep: Sweep = {
      acquire: (index) => {
        const pair = this.#pair(index);
        if (this.#sweep !== sweep) throw new Error("The sweep has ended");
        if (index < next) throw new RangeError(`A sweep cannot go from ${next - 1} to ${index}`);
        const slot = pair.down.staged || pair.up.staged ? stager.hold(index, stream) : undefined;
        held.add(index);
        stager.prefetch((next = index + 1));
        return mapPair(pair, ({ source, resident, staged }) => ({
          ...source,
          memory: resident ?? within(slot!, staged!),
        }));
      },
      release: (index) => {
        if (!held.delete(index)) throw new RangeError(`The sweep does not hold pair ${index}`);
        if (this.#sweep !== sweep) return;
        stager.release(index, stream);
        stager.prefetch(next);
      },
      end: () => {
        if (this.#sweep !== sweep) return;
        this.#sweep = undefined;
        try {
          for (const index of held) stager.release(index, stream);
        } finally {
          held.clear();
          void stager.reset();
        }
      },
    };
    this.#sweep = sweep;
    stager.prefetch(0);
    return sweep;
  }

  close(): Promise<void> {
    this.#sweep = undefined;
    // The device itself keeps freed memory until the readers that are queued have run.
    return (this.#closing ??= this.stager.close().then(() => {
      for (const buffer of this.buffers) buffer.free();
    }));
  }

  #pair(index: number): PlacedPair {
    this.#checkOpen();
    if (index in this.pairs) return this.pairs[index];
    throw new RangeError(`There is no pair ${index} among ${this.pairs.length}`);
  }

  #checkOpen(): void {
    if (this.#closing) throw new Error("The placement is closed");
  }
}
