// From an image's file to the pixels that the encoder gets.

import { crc32 } from "node:zlib";
import sharp from "sharp";
import { describe, expect, test } from "vitest";
import { syntheticPicture } from "../../../../tooling/src/index.ts";
import { decode, fileOf, sizeOf } from "../../src/chat/pictures/decode.ts";
import { gridFor, resize } from "../../src/chat/pictures/resize.ts";

const plain = (background, channels = 3) =>
  sharp({ create: { width: 4, height: 2, channels, background } });
const read = async (data) => {
  const file = fileOf({ type: "image", data });
  await sizeOf(file);
  return decode(file);
};

test.for([
  [20, 20, 3, 3],
  [640, 400, 20, 12],
  [800, 450, 25, 14],
  [1920, 1080, 60, 34],
  [3840, 2160, 85, 48],
  [1, 65_535, 1, 2048],
])("%i × %i pixels are %i × %i tokens", ([width, height, columns, rows]) => {
  expect(gridFor({ width, height }, 32, 4096)).toEqual({ columns, rows });
});

test("no shape has more tokens than the limit", () => {
  const sides = [1, 15, 16, 48, 239, 1000, 65_535];
  for (const [width, height] of sides.flatMap((a) => sides.map((b) => [a, b]))) {
    const { columns, rows } = gridFor({ width, height }, 32, 64);
    expect(columns * rows).toBeGreaterThan(0);
    expect(columns * rows).toBeLessThanOrEqual(64);
  }
});

// The sums are of what Pillow's bicubic filter makes of the same pixels, across and then down.
test.for([
  [32, 32, 0x2bd13ef3],
  [224, 96, 0x92e0df7c],
  [160, 32, 0xabbc82b0],
])("resizing to %i × %i gives the bytes of the model's training", async ([width, height, sum]) => {
  const source = await read(await syntheticPicture(150, 70).png().toBuffer());
  expect(crc32(await resize(source, { width, height }))).toBe(sum);
});

describe("decoding", () => {
  test.for(["png", "jpeg", "webp", "gif"] as const)(
    "reads %s, as bytes or as a URL",
    async (format) => {
      const file = await plain("#c83214").toFormat(format).toBuffer();
      const { pixels, ...size } = await read(new Uint8Array(file));
      expect(size).toEqual({ width: 4, height: 2 });
      [200, 50, 20].forEach((value, i) => expect(Math.abs(pixels[i] - value)).toBeLessThan(6));
      expect((await read(`data:image/x;base64,${file.toString("base64")}`)).pixels).toEqual(pixels);
    },
  );

  test.for([
    ["transparency", () => plain("#00000000", 4).png(), 255],
    ["grey with transparency", () => plain("#00000000", 4).toColourspace("b-w").png(), 255],
    ["grey", () => plain("#000").toColourspace("b-w").png(), 0],
    ["16 bits", () => plain("#fff").toColourspace("rgb16").png(), 255],
  ])("%s comes out as RGB on white", async ([, make, value]) => {
    const { pixels } = await read(await make().toBuffer());
    expect([...pixels]).toEqual(Array(24).fill(value));
  });

  test("a photograph is turned upright", async () => {
    const leftIsBlack = plain("#fff").extend({ left: 4, background: "#000" });
    const file = await leftIsBlack
      .withMetadata({ orientation: 6 })
      .jpeg({ quality: 100 })
      .toBuffer();
    const { pixels, ...size } = await read(file);
    expect([size, await sizeOf(file)]).toEqual(Array(2).fill({ width: 2, height: 8 }));
    expect([pixels[0] < 20, pixels.at(-1) > 235]).toEqual([true, true]);
  });

  test.for([
    ["https://example.com/a.png", /not inline/],
    ["file:///a.png", /not inline/],
    ["a.png", /not inline/],
    ["data:image/png;base64,", /not a PNG/],
    [Buffer.from('<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>'), /not a PNG/],
    [Buffer.from("GIF89a"), /damaged/],
    [Buffer.alloc(2 ** 26 + 1), /more than 64 MiB/],
  ])("bad input %# is refused", async ([data, message]) => {
    await expect(read(data)).rejects.toThrow(message);
  });

  test.for(["png", "jpeg", "webp", "gif"] as const)("half a %s is refused", async (format) => {
    const file = await syntheticPicture(200, 200).toFormat(format).toBuffer();
    await expect(read(file.subarray(0, file.length >> 1))).rejects.toThrow(/damaged/);
  });

  test("a header that claims too many pixels is enough to refuse it", async () => {
    const file = await plain("#000").png().toBuffer();
    for (const at of [16, 20]) file.writeUint32BE(9000, at);
    file.writeUint32BE(crc32(file.subarray(12, 29)), 29);
    await expect(sizeOf(file)).rejects.toThrow(/9000 × 9000 pixels; the limit/);
  });
});
