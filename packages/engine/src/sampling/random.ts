// Random numbers as a pure function of their coordinates, so that no order of calls matters.

/** MurmurHash3's finaliser. */
function scramble(value: number): number {
  value = Math.imul(value ^ (value >>> 16), 0x85ebca6b);
  value = Math.imul(value ^ (value >>> 13), 0xc2b2ae35);
  return value ^ (value >>> 16);
}

/** A number in [0, 1). `draw` tells apart several numbers for one position. */
export function uniform(seed: number, position: number, draw = 0): number {
  let state = scramble(seed ^ 0x9e3779b9);
  state = scramble(state + Math.floor(seed / 2 ** 32));
  state = scramble(state + position);
  return (scramble(state + draw) >>> 0) / 2 ** 32;
}
