// Synthetic models, and runs of them on each device.

import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { openGguf, writeGguf, type MetadataEntry, type TensorSource } from "@moraine/gguf";
import { afterAll } from "vitest";

import {
  syntheticPicture,
  writeSyntheticModel,
  writeSyntheticProjector,
  type SyntheticOptions,
} from "../../../../tooling/src/index.ts";
import type { RuntimeOptions } from "../../src/options.ts";
import { openGpu } from "../../src/plan/resources.ts";
import { loadRuntime } from "../../src/load/runtime.ts";
import type { Runtime, Sampler } from "../../src/runtime/contract.ts";

const gpu = await openGpu({});
await gpu?.close();
export const hasCuda = gpu !== undefined;
export const isSimulated = process.env.MORAINE_CUDA_DRIVER?.endsWith("simulated_gpu.so") ?? false;

export const DEVICES = [
  { device: "cpu", available: true },
  { device: "cuda", available: hasCuda },
] as const;

export const folder = mkdtempSync(join(tmpdir(), "moraine-model-"));
afterAll(() => rmSync(folder, { recursive: true, force: true }));

const written = new Map<string, Promise<string>>();

export function synthetic(options: SyntheticOptions = {}): Promise<string> {
  const key = JSON.stringify(options);
  if (!written.has(key)) {
    written.set(key, writeSyntheticModel(join(folder, `${written.size}.gguf`), options));
  }
  return written.get(key)!;
}

export function projector(
  options: Parameters<typeof writeSyntheticProjector>[1] = {},
): Promise<string> {
  const key = `projector ${JSON.stringify(options)}`;
  if (!written.has(key)) {
    written.set(key, writeSyntheticProjector(join(folder, `${written.size}.gguf`), options));
  }
  return written.get(key)!;
}

export async function image(width: number, height: number, seed = 0) {
  return {
    type: "image",
    data: await syntheticPicture(width, height, seed).png().toBuffer(),
  } as const;
}

export type Keys = Record<string, string | number | boolean | MetadataEntry>;

const KINDS = { string: "string", number: "f32", boolean: "bool" } as const;
let rewrites = 0;

/** A copy of a model with other keys, and with its tensors as `change` leaves them. */
export async function rewritten(
  original: string,
  keys: Keys,
  change: (tensor: TensorSource & { data: Uint8Array }) => TensorSource = (tensor) => tensor,
): Promise<string> {
  const source = await openGguf(original);
  const metadata = new Map(source.storedMetadata);
  for (const [key, value] of Object.entries(keys)) {
    metadata.set(key, typeof value === "object" ? value : { kind: KINDS[typeof value], value });
  }
  const tensors = [...source.tensors.values()].map(async (tensor) =>
    change({ ...tensor, data: await source.read(tensor) }),
  );
  const path = join(folder, `rewritten-${rewrites++}.gguf`);
  await writeGguf(path, { metadata, tensors: await Promise.all(tensors) });
  await source.close();
  return path;
}

function scramble(value: number): number {
  value = Math.imul(value ^ (value >>> 16), 0x45d9f3b);
  value = Math.imul(value ^ (value >>> 16), 0x45d9f3b);
  return (value ^ (value >>> 16)) >>> 0;
}

/** With a few of the tiny vocabulary's end-of-text tokens, at which n-grams start anew. */
export function randomTokens(count: number, seed = 0): number[] {
  return Array.from({ length: count }, (_, i) =>
    i % 29 === 17 ? 480 : scramble(1 + i + 10_000 * seed) % 480,
  );
}

/** Draws among the four best tokens, by the position alone. */
export function variedSampler(choices = 4): Sampler {
  const draw = (ids: ArrayLike<number>, logits: Float32Array, position: number) => {
    const order = [...logits.keys()].sort((a, b) => logits[b] - logits[a] || ids[a] - ids[b]);
    return ids[order[scramble(position) % choices]];
  };
  return {
    pick: ({ ids, logits }, position) => draw(ids, logits, position),
    pickFromAll: (logits, position) => draw([...logits.keys()], logits, position),
    accept() {},
  };
}

export async function withRuntime<T>(
  path: string,
  options: RuntimeOptions,
  use: (runtime: Runtime) => Promise<T>,
  hostileSeed?: number,
): Promise<T> {
  const file = await openGguf(path);
  const all = { threads: 1, context: 1024, draft: "off", ...options };
  const runtime = await loadRuntime(file, all, {}, { hostileSeed }).finally(() => file.close());
  try {
    return await use(runtime);
  } finally {
    await runtime.dispose();
  }
}

export async function logitsOf({ sequence }: Runtime, tokens: readonly number[], batch: number) {
  sequence.clear();
  const rows: Float32Array[] = [];
  for await (const row of sequence.logits(tokens, batch)) rows.push(row);
  return rows;
}

export async function take(tokens: AsyncGenerator<number>, count: number): Promise<number[]> {
  const taken: number[] = [];
  for await (const token of tokens) if (taken.push(token) === count) break;
  return taken;
}

export async function reply({ sequence }: Runtime, prompt: number[], count: number, choices = 4) {
  sequence.clear();
  await sequence.read(prompt.slice(0, -1));
  return take(sequence.generate(prompt.at(-1)!, variedSampler(choices)), count);
}
