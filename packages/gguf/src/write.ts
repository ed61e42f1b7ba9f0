// Streams a file to disk. It appears under its name only once it is complete.

import { randomBytes } from "node:crypto";
import { open, rename, rm, type FileHandle } from "node:fs/promises";
import {
  layOutGguf,
  type MetadataSource,
  type TensorDescription,
} from "./container/write-header.ts";
import { explainSystemError, GgufError } from "./errors.ts";

export interface TensorSource extends TensorDescription {
  /**
   * The stored bytes, whole or in pieces of any size. A piece is on its way to the disk before the
   * next is asked for, so a generator may reuse one buffer.
   */
  readonly data: Uint8Array | Iterable<Uint8Array> | AsyncIterable<Uint8Array>;
}

export interface GgufContents {
  readonly metadata: MetadataSource;
  readonly tensors: readonly TensorSource[];
}

export interface WriteProgress {
  /** The tensor being written. */
  readonly tensor: string;
  /** Bytes of tensor data written so far, and in all. */
  readonly done: number;
  readonly total: number;
}

export interface WriteOptions {
  readonly onProgress?: (progress: WriteProgress) => void;
  readonly signal?: AbortSignal;
}

/** One system call moves less than 2 GiB. */
const WRITE_BYTES = 2 ** 30;

/** Writes one GGUF file. After a failure or an abort, whatever was at `path` is still there. */
export async function writeGguf(
  path: string,
  { metadata, tensors }: GgufContents,
  { onProgress, signal }: WriteOptions = {},
): Promise<void> {
  const layout = layOutGguf(metadata, tensors);
  const total = layout.extents.reduce((sum, extent) => sum + extent.bytes, 0);
  let done = 0;

  await replaceFile(path, async (file) => {
    await writeAt(file, layout.header, 0);
    for (const [index, { name, data }] of tensors.entries()) {
      const { offset, bytes } = layout.extents[index];
      let written = 0;
      for await (const piece of data instanceof Uint8Array ? [data] : data) {
        signal?.throwIfAborted();
        if (written + piece.length > bytes) throw wrongSize(name, bytes, "more");
        await writeAt(file, piece, offset + written);
        written += piece.length;
        done += piece.length;
        onProgress?.({ tensor: name, done, total });
      }
      if (written < bytes) throw wrongSize(name, bytes, `only ${written}`);
    }
    await file.truncate(layout.bytes);
    signal?.throwIfAborted();
  });
}

function wrongSize(name: string, bytes: number, given: string): GgufError {
  return new GgufError("invalid-argument", `${name} takes ${bytes} bytes, but was given ${given}.`);
}

async function writeAt(file: FileHandle, bytes: Uint8Array, position: number): Promise<void> {
  for (let written = 0; written < bytes.length;) {
    const piece = bytes.subarray(written, written + WRITE_BYTES);
    written += (await file.write(piece, 0, piece.length, position + written)).bytesWritten;
  }
}

async function replaceFile(path: string, fill: (file: FileHandle) => Promise<void>): Promise<void> {
  const partial = `${path}.${randomBytes(4).toString("hex")}.partial`;
  try {
    const file = await open(partial, "wx");
    try {
      await fill(file);
      await file.datasync();
    } finally {
      await file.close();
    }
    await rename(partial, path);
  } catch (error) {
    await rm(partial, { force: true }).catch(() => {});
    throw explainSystemError(error, "write", path);
  }
}
