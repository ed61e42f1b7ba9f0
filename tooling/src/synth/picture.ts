// A seeded picture with both smooth and sharp parts, so that any change of its pixels' places shows.

import sharp, { type Sharp } from "sharp";

export function syntheticPicture(width: number, height: number, seed = 0): Sharp {
  const pixels = new Uint8Array(3 * width * height).map((_, i) => {
    const [x, y, colour] = [Math.floor(i / 3) % width, Math.floor(i / 3 / width), i % 3];
    const wave = Math.sin((x * (colour + 1) + y * (3 - colour)) / 23 + seed);
    const tile = Math.imul(
      1 + Math.floor(x / 11) + 97 * Math.floor(y / 7) + 1009 * (seed + colour),
      0x9e3779b1,
    );
    return 90 + 80 * wave + (Math.imul(tile, tile) >>> 26);
  });
  return sharp(pixels, { raw: { width, height, channels: 3 } });
}
