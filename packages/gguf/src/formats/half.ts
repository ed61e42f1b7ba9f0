// IEEE half precision, which Node 20 has no array for.

const single = new Float32Array(1);
const singleBits = new Uint32Array(single.buffer);

function everyHalf(): Float32Array {
  const values = new Float32Array(0x10000);
  const bits = new Uint32Array(values.buffer);
  for (let half = 0; half < 0x8000; half++) {
    if (half < 0x400) values[half] = half * 2 ** -24;
    else bits[half] = (half << 13) + ((half < 0x7c00 ? 112 : 224) << 23);
    bits[half + 0x8000] = bits[half] | 0x80000000;
  }
  return values;
}

const HALVES = everyHalf();

export function fromHalf(bits: number): number {
  return HALVES[bits];
}

/** The little-endian half at a byte offset. */
export function halfAt(bytes: Uint8Array, at: number): number {
  return HALVES[bytes[at] | (bytes[at + 1] << 8)];
}

/** The bits of the half nearest to an F32 value; ties go to even. */
export function toHalf(value: number): number {
  single[0] = value;
  const sign = (singleBits[0] >>> 16) & 0x8000;
  const magnitude = singleBits[0] & 0x7fffffff;
  if (magnitude > 0x7f800000) return sign | 0x7e00;
  if (magnitude >= 0x477ff000) return sign | 0x7c00; // 65520 and above round to infinity
  if (magnitude < 0x38800000) {
    // Subnormal: the last place of an F32 just above 0.5 is 2^-24, so the addition does the rounding.
    single[0] = Math.abs(single[0]) + 0.5;
    return sign | (singleBits[0] - 0x3f000000);
  }
  const odd = (magnitude >>> 13) & 1;
  return sign | ((magnitude - (112 << 23) + 0xfff + odd) >>> 13);
}
