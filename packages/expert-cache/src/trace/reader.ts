// A model of the reader, for replays. It shares each layer's misses between the link and the CPU,
// which work at once, and waits for the slower of them.

/** In microseconds. */
export interface MissCosts {
  /** Of fetching a block into a spare. */
  readonly fetch: number;
  /** Of using a block in RAM. */
  readonly compute: number;
  /** Of handing any of a layer's misses to the CPU. */
  readonly handOff: number;
}

/** For experts of 1.4 MB, on PCIe 5 with 16 cores. */
export const DEFAULT_COSTS: MissCosts = { fetch: 26, compute: 17, handOff: 12 };

/** How many of a layer's misses to fetch, `spares` at most, and how long all of them then take. */
export function splitMisses(costs: MissCosts, misses: number, spares = misses) {
  const waitWith = (fetches: number): number => {
    const onCpu = fetches < misses ? costs.handOff + (misses - fetches) * costs.compute : 0;
    return Math.max(fetches * costs.fetch, onCpu);
  };
  let fetches = 0;
  while (fetches < Math.min(misses, spares) && waitWith(fetches + 1) <= waitWith(fetches)) {
    fetches++;
  }
  return { fetches, wait: waitWith(fetches) };
}
