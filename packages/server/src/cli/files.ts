// The files that a command reads and writes besides models.

import { isUtf8 } from "node:buffer";
import { open, readFile, realpath, rename, rm, stat } from "node:fs/promises";
import { buffer } from "node:stream/consumers";
import { getSystemErrorMap } from "node:util";
import { legacyHookDecode } from "@exodus/bytes/encoding-lite.js";
import { EngineError } from "@moraine/engine";
import type { Terminal } from "./terminal.ts";

/** Reads a file, or stdin for "-", as Windows tools write text too: with a BOM, UTF-16 or CRLF. */
export async function readText(terminal: Terminal, path: string): Promise<string> {
  const reading = path === "-" ? buffer(terminal.host.stdin) : readFile(path);
  const bytes = await reading.catch(explain("read", path));
  const text = legacyHookDecode(bytes, "utf-8");
  if (!text.includes("\ufffd") || isUtf8(bytes)) return text.replaceAll("\r\n", "\n");
  const name = path === "-" ? "the input" : path;
  throw new EngineError("invalid-input", `${name} is not UTF-8 text`);
}

export function readBytes(path: string): Promise<Uint8Array> {
  return readFile(path).catch(explain("read", path));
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
