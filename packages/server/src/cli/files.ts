// The files that a command reads and writes besides models.

import { open, readFile, realpath, rename, rm, stat } from "node:fs/promises";
import { buffer } from "node:stream/consumers";
import { getSystemErrorMap } from "node:util";
import { EngineError } from "@moraine/engine";
import type { Terminal } from "./terminal.ts";

/** Reads a file, or stdin for "-", as Windows tools write text too: with a BOM, UTF-16 or CRLF. */
export async function readText(terminal: Terminal, path: string): Promise<string> {
  const reading = path === "-" ? buffer(terminal.host.stdin) : readFile(path);
  const bytes = await reading.catch(explain("read", path));
  const mark = bytes.toString("hex", 0, 2);
  const encoding = mark === "fffe" ? "utf-16le" : mark === "feff" ? "utf-16be" : "utf-8";
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(bytes).replaceAll("\r\n", "\n");
  } catch {
    const name = path === "-" ? "the input" : path;
    throw new EngineError("invalid-input", `${name} is not ${encoding.toUpperCase()} text`);
  }
}

/** Writes a file piece by piece. After a failure, whatever was at `path` is still there. */
export async function writeWhole(path: string, pieces: AsyncIterable<Uint8Array>): Promise<void> {
  const fail = explain("write", path);
  const existing = await stat(path).catch(() => undefined);
  // A pipe or a device cannot be replaced, and a link should keep pointing at the result.
  const inPlace = existing !== undefined && !existing.isFile();
  const target = existing?.isFile() ? await realpath(path) : path;
  const draft = inPlace ? target : `${target}.${process.pid}.partial`;
  const file = await open(draft, "w").catch(fail);
  try {
    for await (const piece of pieces) await file.writeFile(piece).catch(fail);
    if (!inPlace) await rename(draft, target).catch(fail);
  } finally {
    await file.close();
    if (!inPlace) await rm(draft, { force: true });
  }
}

export async function isGguf(path: string): Promise<boolean> {
  if (!(await stat(path).catch(() => undefined))?.isFile()) return false;
  const file = await open(path).catch(explain("read", path));
  const { buffer: magic } = await file.read(Buffer.alloc(4)).finally(() => file.close());
  return magic.toString() === "GGUF";
}

function explain(action: "read" | "write", path: string): (error: NodeJS.ErrnoException) => never {
  return (error) => {
    const cause = getSystemErrorMap().get(error.errno ?? 0)?.[1] ?? error.message;
    throw new EngineError("invalid-input", `cannot ${action} ${path}: ${cause}`);
  };
}
