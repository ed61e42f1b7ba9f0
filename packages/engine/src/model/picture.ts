// A picture among a sequence's tokens. It has a position for each of its tokens, but moves the
// rotary coordinates on only by its longer side.

import type { Grid } from "../ops/operations.ts";

export const PICTURE_MARKERS = ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>"] as const;

/** Its grid is in tokens. */
export interface Picture extends Grid {
  /** Of all that decides its rows. */
  readonly digest: string;
  /** Red, green and blue bytes, at the size of its grid. */
  pixels(): Promise<Uint8Array>;
}

export interface PlacedPicture extends Picture {
  readonly start: number;
  readonly end: number;
  /** How far the coordinates are behind the positions, at its start. */
  readonly lag: number;
}

export const tokensOf = ({ columns, rows }: Grid): number => columns * rows;

const lagAfter = (picture?: PlacedPicture): number =>
  picture ? picture.lag + tokensOf(picture) - Math.max(picture.columns, picture.rows) : 0;

export function place(picture: Picture, start: number, previous?: PlacedPicture): PlacedPicture {
  return { ...picture, start, end: start + tokensOf(picture), lag: lagAfter(previous) };
}

/** The offsets to add to a position to get its three rotary coordinates: time, row and column. */
export function shiftAt(pictures: readonly PlacedPicture[], position: number): readonly number[] {
  const picture = pictures.findLast(({ start }) => start <= position);
  const lag = lagAfter(picture);
  if (!picture || position >= picture.end) return [-lag, -lag, -lag];
  const index = position - picture.start;
  const steps = [0, Math.floor(index / picture.columns), index % picture.columns];
  return steps.map((step) => step - index - picture.lag);
}

/** Those that have a token from position `from` up to `to`. */
export function picturesIn(pictures: readonly PlacedPicture[], from: number, to: number) {
  return pictures.filter(({ start, end }) => start < to && end > from);
}
