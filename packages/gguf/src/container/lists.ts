// The items of a metadata array. Passing over them checks that they are there; making values of
// them, which takes several times as long for a vocabulary, is a step of its own.

import { u32At } from "../formats/bits.ts";
import type { Cursor } from "./cursor.ts";
import { FIXED_KINDS, HEADER_LIMITS, type MetadataValue, type ScalarKind } from "./layout.ts";

const LENGTH_BYTES = 8;

/** Moves past `count` items, and gives a function that decodes them without the file. */
export function passList(cursor: Cursor, kind: ScalarKind, count: number): () => MetadataValue[] {
  if (kind === "string") {
    const runs = passStrings(cursor, count);
    return () => decodeStrings(runs, count);
  }
  const fixed = FIXED_KINDS[kind];
  const bytes = cursor.bytes(count * fixed.bytes);
  return () => {
    const values = sized<MetadataValue>(count);
    for (let i = 0; i < count; i++) values[i] = fixed.read(bytes, i * fixed.bytes);
    return values;
  };
}

/** Gives the stored bytes in runs of whole strings: one checked, and all that were read with it. */
function passStrings(cursor: Cursor, count: number): Buffer[] {
  const runs: Buffer[] = [];
  for (let left = count; left > 0;) {
    const ahead = cursor.aheadOfString(HEADER_LIMITS.stringBytes);
    const { strings, end } = wholeStrings(ahead, left);
    runs.push(cursor.bytes(end));
    left -= strings;
  }
  return runs;
}

function wholeStrings(bytes: Buffer, most: number): { strings: number; end: number } {
  let strings = 0;
  let end = 0;
  for (; strings < most && end + LENGTH_BYTES <= bytes.length; strings++) {
    const next = end + LENGTH_BYTES + u32At(bytes, end);
    if (next > bytes.length || u32At(bytes, end + 4) !== 0) break;
    end = next;
  }
  return { strings, end };
}

function decodeStrings(runs: readonly Buffer[], count: number): string[] {
  const strings = sized<string>(count);
  let index = 0;
  for (const run of runs) {
    for (let end = 0; end < run.length;) {
      const start = end + LENGTH_BYTES;
      end = start + u32At(run, end);
      strings[index++] = run.toString(undefined, start, end); // UTF-8, without looking up its name
    }
  }
  return strings;
}

/** Growing a vocabulary by pushes would keep the garbage collector busy. */
function sized<T>(length: number): T[] {
  const items: T[] = [];
  items.length = length;
  return items;
}
