// The file that `--routing-trace` writes. It is tried before the model loads.

import { appendFileSync, closeSync, fstatSync, ftruncateSync, openSync, readSync } from "node:fs";
import { EngineError } from "../errors.ts";

/** Empties the file, unless it holds a model, and gives the function that appends to it. */
export function startTrace(path: string): (records: Uint8Array) => void {
  const refuse = (cause: string) =>
    new EngineError("invalid-option", `cannot write the routing trace to ${path}: ${cause}`);
  let file: number;
  try {
    file = openSync(path, "a+");
  } catch (error) {
    throw refuse((error as Error).message);
  }
  try {
    if (fstatSync(file).isFile()) {
      const magic = Buffer.alloc(4);
      readSync(file, magic, 0, 4, 0);
      if (magic.toString() === "GGUF") throw refuse("it is a GGUF file");
      ftruncateSync(file);
    }
  } finally {
    closeSync(file);
  }
  return (records) => {
    try {
      appendFileSync(path, records);
    } catch (cause) {
      throw new Error(refuse((cause as Error).message).message, { cause });
    }
  };
}
