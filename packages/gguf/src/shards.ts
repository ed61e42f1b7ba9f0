// How a model is split over files: their names, and the keys that tie them together.

import type { MetadataEntry } from "./container/layout.ts";

export const SPLIT_KEYS = {
  /** Counts from 0, although the names count from 1. */
  index: "split.no",
  count: "split.count",
  tensors: "split.tensors.count",
} as const;

const SHARD_SUFFIX = /-(\d{5})-of-(\d{5})(\.gguf)$/i;

const fiveDigits = (number: number): string => String(number).padStart(5, "0");

/** The names of all `count` shards of `model.gguf`, or of the model that a shard belongs to. */
export function shardPaths(path: string, count?: number): string[] {
  const suffix = SHARD_SUFFIX.exec(path);
  const length = count ?? Number(suffix?.[2] ?? 1);
  if (length <= 1) return [path];
  const stem = suffix ? path.slice(0, suffix.index) : path.replace(/\.gguf$/i, "");
  const end = `-of-${fiveDigits(length)}${suffix?.[3] ?? ".gguf"}`;
  return Array.from({ length }, (_, index) => `${stem}-${fiveDigits(index + 1)}${end}`);
}

/** The keys that shard `index` of `count` carries, in a model of `tensors` tensors in all. */
export function shardMetadata(
  index: number,
  count: number,
  tensors: number,
): Record<string, MetadataEntry> {
  return {
    [SPLIT_KEYS.index]: { kind: "u16", value: index },
    [SPLIT_KEYS.count]: { kind: "u16", value: count },
    [SPLIT_KEYS.tensors]: { kind: "i32", value: tensors },
  };
}
