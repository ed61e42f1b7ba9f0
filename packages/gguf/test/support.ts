import { createHash } from "node:crypto";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { openGguf, shardMetadata, shardPaths, writeGguf } from "../src/index.ts";

/** The same bytes for the same seed. */
export function noise(seed: string, outputLength: number): Uint8Array {
  return new Uint8Array(createHash("shake128", { outputLength }).update(seed).digest());
}

/** An empty folder that lasts as long as the test. */
export function scratch(): string {
  const folder = mkdtempSync(join(tmpdir(), "moraine-gguf-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  return folder;
}

/** Opens a model until the end of the test. */
export async function opened(path: string) {
  const model = await openGguf(path);
  onTestFinished(() => model.close());
  return model;
}

export function floats(name: string, shape: number[], valueAt = Math.sin) {
  const length = shape.reduce((a, b) => a * b, 1);
  const data = new Uint8Array(Float32Array.from({ length }, (_, i) => valueAt(i)).buffer);
  return { name, shape, type: "F32", data };
}

export const NAME = { "general.name": { kind: "string", value: "test" } };

/** Writes one shard for each list of tensors. */
export async function writeShards(folder: string, shards, total = shards.flat().length) {
  const paths = shardPaths(join(folder, "m.gguf"), shards.length);
  for (const [index, tensors] of shards.entries()) {
    const metadata = { ...(index === 0 && NAME), ...shardMetadata(index, shards.length, total) };
    await writeGguf(paths[index], { metadata, tensors });
  }
  return paths;
}
