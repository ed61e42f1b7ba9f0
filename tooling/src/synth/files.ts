// Which tensors and metadata go into which file.

import { basename, dirname, join } from "node:path";
import { layOutGguf, shardMetadata, shardPaths, type GgufLayout } from "@moraine/gguf";
import { modelMetadata, type Metadata } from "./metadata.ts";
import type { Spec } from "./spec.ts";
import {
  bundledTensors,
  draftTensors,
  ngramTable,
  trunkTensors,
  vocabularyTensors,
  type SyntheticTensor,
} from "./tensors.ts";

export interface PlannedFile {
  readonly path: string;
  readonly metadata: Metadata;
  readonly tensors: readonly SyntheticTensor[];
  readonly layout: GgufLayout;
}

/** Where the draft block of a model written to `path` goes, if it is a sidecar. */
export function draftSidecarPath(path: string): string {
  return join(dirname(path), `mtp-${basename(path)}`);
}

/** The shards in order, then the sidecar. */
export function planFiles(path: string, spec: Spec): PlannedFile[] {
  const isInline = spec.draft === "inline";
  const tensors = [
    ...vocabularyTensors(spec),
    ...trunkTensors(spec),
    ...(isInline ? draftTensors(spec) : []),
    ...(spec.ollama ? bundledTensors(spec) : []),
    ...(spec.traits.streams ? [ngramTable(spec)] : []),
  ];
  const metadata = modelMetadata(spec, isInline ? "trunk+draft" : "trunk");
  const paths = shardPaths(path, spec.shards);
  const files = split(tensors, spec).map((shard, index) =>
    planFile(paths[index], shard, {
      ...(index === 0 && metadata),
      ...(spec.shards > 1 && shardMetadata(index, spec.shards, tensors.length)),
    }),
  );

  if (spec.draft === "sidecar" || spec.draft === "shared-sidecar") {
    const isShared = spec.draft === "shared-sidecar";
    const sidecar = [...(isShared ? [] : vocabularyTensors(spec)), ...draftTensors(spec)];
    const keys = modelMetadata(spec, isShared ? "shared-draft" : "draft");
    files.push(planFile(draftSidecarPath(path), sidecar, keys));
  }
  return files;
}

export function planFile(
  path: string,
  tensors: SyntheticTensor[],
  metadata: Metadata,
): PlannedFile {
  return { path, metadata, tensors, layout: layOutGguf(metadata, tensors) };
}

/** As the published packs do: the last tensor apart, or a bare first shard and cuts anywhere. */
function split(tensors: SyntheticTensor[], { shards }: Spec): SyntheticTensor[][] {
  if (shards === 1) return [tensors];
  if (shards === 2) return [tensors.slice(0, -1), tensors.slice(-1)];
  const cut = (index: number) => Math.ceil((Math.max(index, 0) * tensors.length) / (shards - 1));
  return Array.from({ length: shards }, (_, index) => tensors.slice(cut(index - 1), cut(index)));
}
