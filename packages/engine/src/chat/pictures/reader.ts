// Turns a prompt's images into pictures and their tokens. Agents send the same ones on every turn,
// so an image is decoded once to check it, and again only if the model needs its pixels later.

import { createHash, subtle } from "node:crypto";
import { EngineError } from "../../errors.ts";
import { type Picture, place, type PlacedPicture, tokensOf } from "../../model/picture.ts";
import { PICTURES_KEPT } from "../../passes/encoder-passes.ts";
import { Recent } from "../../recent.ts";
import type { Sight } from "../../runtime/contract.ts";
import { sum } from "../../sizes.ts";
import type { ImagePart } from "../conversation.ts";
import { decode, fileOf, sizeOf } from "./decode.ts";
import { gridFor, resize } from "./resize.ts";

const MOST_REMEMBERED = 4096;

/** Says which image an error is about. */
async function inTurn<From, To>(items: readonly From[], read: (item: From) => Promise<To>) {
  const results: To[] = [];
  try {
    for (const item of items) results.push(await read(item));
  } catch (error) {
    if (!(error instanceof EngineError)) throw error;
    throw new EngineError(
      error.code,
      `image ${results.length + 1} cannot be used: ${error.message}`,
    );
  }
  return results;
}

/** No token's id is negative, and no other picture has these. */
function symbolsOf(picture: Picture): Int32Array {
  const hash = createHash("shake128", { outputLength: 4 * tokensOf(picture) });
  const words = new Int32Array(new Uint8Array(hash.update(picture.digest).digest()).buffer);
  return words.map((word) => word | (1 << 31));
}

/** How many tokens `withPictures` adds. */
export const growthBy = (pictures: readonly Picture[]): number =>
  sum(pictures.map((picture) => tokensOf(picture) - 1));

/** Puts each picture's tokens in the place of the next `pad`. */
export function withPictures(tokens: number[], pad: number, given: readonly Picture[]) {
  if (given.length === 0) return { prompt: tokens, pictures: [] };
  const prompt: number[] = [];
  const pictures: PlacedPicture[] = [];
  for (const token of tokens) {
    const picture = token === pad ? given.at(pictures.length) : undefined;
    if (picture) pictures.push(place(picture, prompt.length, pictures.at(-1)));
    for (const symbol of picture ? symbolsOf(picture) : [token]) prompt.push(symbol);
  }
  return { prompt, pictures };
}

export class PictureReader {
  private readonly sound = new Recent<true>(MOST_REMEMBERED);
  private readonly decoded: Recent<Uint8Array>;
  /** One image is decoded at a time, since it may take hundreds of megabytes meanwhile. */
  private decoding: Promise<unknown> = Promise.resolve();

  constructor(private readonly sight: Sight) {
    this.decoded = new Recent(PICTURES_KEPT * sight.mostTokens);
  }

  /** Reads only their headers, which is enough to count their tokens. */
  measure(images: readonly ImagePart[], signal?: AbortSignal): Promise<Picture[]> {
    const { name, tokenSide, mostTokens } = this.sight;
    return inTurn(images, async (image) => {
      signal?.throwIfAborted();
      const file = fileOf(image);
      const grid = gridFor(await sizeOf(file), tokenSide, mostTokens);
      const hash = Buffer.from(
        await subtle.digest("SHA-256", file as Buffer<ArrayBuffer>),
      ).toString("hex");
      const digest = [name, hash, grid.columns, grid.rows].join();
      const picture: Picture = { ...grid, digest, pixels: () => this.pixelsOf(picture, file) };
      return picture;
    });
  }

  /** Refuses a picture that cannot be decoded, before the model is touched. */
  async check(pictures: readonly Picture[], signal?: AbortSignal): Promise<void> {
    await inTurn(pictures, async (picture) => {
      signal?.throwIfAborted();
      if (!this.sound.get(picture.digest)) await picture.pixels();
      this.sound.set(picture.digest, true, 1);
    });
  }

  private async pixelsOf(picture: Picture, file: Buffer): Promise<Uint8Array> {
    const { digest, columns, rows } = picture;
    const size = { width: columns * this.sight.tokenSide, height: rows * this.sight.tokenSide };
    const known = this.decoded.get(digest);
    if (known) return known;
    const pixels = this.decoding.then(async () => resize(await decode(file), size));
    this.decoding = pixels.catch(() => {}).then(() => {});
    return this.decoded.set(digest, await pixels, tokensOf(picture));
  }
}
