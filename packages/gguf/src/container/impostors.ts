// What people have in hand when they think that they have a GGUF file, and what to do about it.

import { MAGIC } from "./layout.ts";

/** Enough of a file's start to tell them apart. */
export const TELLING_BYTES = 32;

/** Each pattern is for the start of a file, read as Latin-1. */
const IMPOSTORS: readonly (readonly [start: RegExp, predicate: string])[] = [
  [
    /^version https:\/\/git-lfs/,
    "is a Git LFS pointer, not the model. Fetch it with `git lfs pull`.",
  ],
  [
    /^\s*<(!doctype|html|\?xml)/i,
    "is a web page, not a GGUF file. Fetch the download link, not the page about the file.",
  ],
  [
    /^.{8}\{\s*"/s,
    "is a safetensors file, not a GGUF file. Download a GGUF release of the model, or convert it.",
  ],
  [/^\0{8}/, "starts with zeros, so it is not a GGUF file yet. Let its download finish."],
];

/** Why a file that starts so is not GGUF, in words that follow its name. */
export function describeImpostor(start: string): string {
  const [, predicate] = IMPOSTORS.find(([pattern]) => pattern.test(start)) ?? [];
  return (
    predicate ??
    `is not a GGUF file: it does not start with "${MAGIC}". Use the model's .gguf file.`
  );
}
