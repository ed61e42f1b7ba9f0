// From an image's file to its pixels: upright, on white, in sRGB. An animation gives its first frame.

import { EngineError } from "../../errors.ts";
import { MIB } from "../../sizes.ts";
import type { ImagePart } from "../conversation.ts";

const MOST_BYTES = 64 * MIB;
const MOST_PIXELS = 8192 ** 2;
const LONGEST_SIDE = 65_535;

/** The library knows more formats, and SVG for one can name other files. It is shown only these. */
const SIGNATURES = /^(\x89PNG|\xff\xd8\xff|GIF8|RIFF....WEBP)/s;

export interface Size {
  readonly width: number;
  readonly height: number;
}

export interface Bitmap extends Size {
  /** Red, green and blue, row by row. */
  readonly pixels: Uint8Array;
}

function refuse(problem: string): never {
  throw new EngineError("invalid-input", problem);
}

export function fileOf({ data }: ImagePart): Buffer {
  if (typeof data !== "string")
    return checked(Buffer.from(data.buffer, data.byteOffset, data.length));
  const head = /^data:[^,]{0,200};base64,/i.exec(data);
  if (!head)
    refuse("it is not inline; links and files are never opened, so send a base64 data: URL");
  return checked(Buffer.from(data.slice(head[0].length), "base64"));
}

function checked(file: Buffer): Buffer {
  if (file.length > MOST_BYTES) refuse(`it has more than ${MOST_BYTES / MIB} MiB`);
  if (!SIGNATURES.test(file.toString("latin1", 0, 12)))
    refuse("it is not a PNG, JPEG, WebP or GIF file");
  return file;
}

async function open(file: Buffer) {
  const { default: sharp } = await import("sharp");
  return sharp(file, { autoOrient: true, failOn: "error", limitInputPixels: false });
}

const refuseDamage = (error: unknown): never =>
  refuse(`it is damaged (${(error as Error).message.split("\n")[0]})`);

/** Reads only the header. */
export async function sizeOf(file: Buffer): Promise<Size> {
  const { width, height } = (await (await open(file)).metadata().catch(refuseDamage)).autoOrient;
  if (width * height > MOST_PIXELS || Math.max(width, height) > LONGEST_SIDE) {
    refuse(
      `it has ${width} × ${height} pixels; the limit is ${MOST_PIXELS} in all, and ${LONGEST_SIDE} a side`,
    );
  }
  return { width, height };
}

/** Only for a file that `sizeOf` has accepted. */
export async function decode(file: Buffer): Promise<Bitmap> {
  const flat = (await open(file)).flatten({ background: "white" }).toColourspace("srgb");
  const { data, info } = await flat.raw().toBuffer({ resolveWithObject: true }).catch(refuseDamage);
  return { width: info.width, height: info.height, pixels: data };
}
