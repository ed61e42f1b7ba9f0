// Fields of packed little-endian bits.

/** Item `index` of an array of `width`-bit fields that starts at `src[at]`; `width` divides 8. */
export function field(src: Uint8Array, at: number, width: number, index: number): number {
  const bit = index * width;
  return (src[at + (bit >> 3)] >> (bit & 7)) & ((1 << width) - 1);
}

export function u16At(src: Uint8Array, at: number): number {
  return src[at] | (src[at + 1] << 8);
}

export function u32At(src: Uint8Array, at: number): number {
  return (u16At(src, at) | (u16At(src, at + 2) << 16)) >>> 0;
}

export function i8At(src: Uint8Array, at: number): number {
  return (src[at] << 24) >> 24;
}
