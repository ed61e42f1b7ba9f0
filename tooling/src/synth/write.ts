// Writes a model with random weights: plans its files, then fills them on one thread or on many.

import { createHash } from "node:crypto";
import { once } from "node:events";
import { writeSync } from "node:fs";
import { open, rm, type FileHandle } from "node:fs/promises";
import { availableParallelism } from "node:os";
import { Worker } from "node:worker_threads";
import { rowBytes } from "@moraine/gguf";
import { planFiles, type PlannedFile } from "./files.ts";
import { fillRegions, workerSource, type Region } from "./fill.ts";
import { planProjector, type ProjectorOptions } from "./projector.ts";
import { recipeFor } from "./recipes.ts";
import { resolveSpec, type SyntheticOptions } from "./spec.ts";

const PIECE_WEIGHTS = 2 ** 21;

/** Below this, starting threads takes longer than the work. */
const THREADED_BYTES = 64 * 2 ** 20;

/** Gives the path to open: `path` itself, or the first shard's. */
export async function writeSyntheticModel(
  path: string,
  options: SyntheticOptions = {},
): Promise<string> {
  const spec = resolveSpec(options);
  return await write(planFiles(path, spec), spec.seed, options.workers);
}

export function writeSyntheticProjector(
  path: string,
  options: ProjectorOptions = {},
): Promise<string> {
  return write([planProjector(path, options)], options.seed ?? 0);
}

async function write(
  files: readonly PlannedFile[],
  seed: number,
  threads?: number,
): Promise<string> {
  const bytes = files.reduce((sum, file) => sum + file.layout.bytes, 0);
  const workers = threads ?? (bytes < THREADED_BYTES ? 0 : availableParallelism());

  const handles: FileHandle[] = [];
  try {
    for (const file of files) {
      handles.push(await open(file.path, "w"));
      await handles.at(-1)?.truncate(file.layout.bytes);
    }
    await fill(
      files.flatMap((file, index) => regionsOf(file, handles[index].fd, seed)),
      workers,
    );
    // Headers come last, so that an interrupted run leaves nothing that opens as a model.
    for (const [index, file] of files.entries()) await handles[index].writeFile(file.layout.header);
  } catch (error) {
    await Promise.all(handles.map((_, index) => rm(files[index].path, { force: true })));
    throw error;
  } finally {
    await Promise.all(handles.map((handle) => handle.close()));
  }
  return files[0].path;
}

function regionsOf({ tensors, layout }: PlannedFile, fd: number, seed: number): Region[] {
  return tensors.flatMap(({ shape, type, parts }, index) => {
    const allRows = parts.reduce((sum, part) => sum + part.rows, 0);
    const [rowLength, slabs] = [shape[0], shape.slice(1).reduce((a, b) => a * b, 1) / allRows];
    const bytes = rowBytes(type, rowLength);
    let firstRow = 0;
    return parts.map((part): Region => {
      const digest = createHash("sha256").update(`${seed} ${part.name}`).digest();
      const offset = layout.extents[index].offset + firstRow * bytes;
      firstRow += part.rows;
      return {
        fd,
        offset,
        slabs,
        slabStride: allRows * bytes,
        rows: part.rows,
        rowBytes: bytes,
        rowLength,
        pieceRows: Math.ceil(PIECE_WEIGHTS / rowLength),
        seed: [0, 4, 8].map((at) => digest.readInt32LE(at)),
        recipe: recipeFor(type, part),
      };
    });
  });
}

async function fill(regions: Region[], workers: number): Promise<void> {
  const work = { regions, claims: new Int32Array(new SharedArrayBuffer(4 * regions.length)) };
  if (!(workers > 1)) return fillRegions(work, { writeSync });

  const threads = Array.from(
    { length: workers },
    () => new Worker(workerSource(), { eval: true, workerData: work, execArgv: [] }),
  );
  // Every thread must have stopped before the caller closes the files, even after a failure.
  const outcomes = await Promise.allSettled(threads.map((thread) => once(thread, "exit")));
  for (const outcome of outcomes) if (outcome.status === "rejected") throw outcome.reason;
}
