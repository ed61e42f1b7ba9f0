// The pinned buffers through which blocks pass when their home is the source or unpinned RAM, since
// a driver's copy with such memory blocks its caller. Users get them first come, first served.

import type { HostMemory } from "@moraine/cuda-runtime";

/** Blocks that travel together. A few keep a disk's queue full, and more would arrive later. */
const UNIT_BLOCKS = 8;

export class Staging {
  /** The most that one user may ask for. */
  readonly unit: number;
  readonly pinned: boolean;
  private readonly free: HostMemory[];
  private readonly line: { count: number; give: (buffers: HostMemory[]) => void }[] = [];

  constructor(memory: HostMemory, count: number) {
    const stride = memory.bytes / count;
    this.free = Array.from({ length: count }, (_, i) => memory.slice(i * stride, stride));
    this.unit = Math.min(UNIT_BLOCKS, count >> 1);
    this.pinned = memory.pinned;
  }

  /** Gives `use` a buffer of each size, once all earlier users have had theirs. */
  async with(sizes: readonly number[], use: (stops: HostMemory[]) => Promise<void>): Promise<void> {
    const buffers = await new Promise<HostMemory[]>((give) => {
      this.line.push({ count: sizes.length, give });
      this.serve();
    });
    try {
      await use(buffers.map((buffer, i) => buffer.slice(0, sizes[i])));
    } finally {
      this.free.push(...buffers);
      this.serve();
    }
  }

  private serve(): void {
    while (this.line.length > 0 && this.line[0].count <= this.free.length) {
      const { count, give } = this.line.shift()!;
      give(this.free.splice(0, count));
    }
  }
}
