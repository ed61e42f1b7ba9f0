// Gives every weight of a blueprint its address: in the mapped file, or in a copy on the device.

import type { Device, HostBuffer, HostMemory, Stream } from "@moraine/cuda-runtime";
import type { BlockSource } from "@moraine/expert-cache";
import type { Pair } from "@moraine/hyper-connection";
import type { Blueprint, Stored, StoredMatrix, Vector } from "../model/blueprint.ts";
import { Arena } from "../ops/memory.ts";
import { sum } from "../plan/sizes.ts";

export class MappedFiles {
  private readonly files = new Map<string, HostBuffer>();

  constructor(private readonly device: Device) {}

  bytesOf({ file, offset, bytes }: Stored, shift = 0): HostMemory {
    if (!this.files.has(file)) this.files.set(file, this.device.mapFile(file));
    return this.files.get(file)!.slice(offset + shift, bytes);
  }
}

/** Points every matrix at the file. Those that are then copied get a new address. */
export function bindInPlace(blueprint: Blueprint, files: MappedFiles): void {
  const matrices = [
    ...blueprint.dense,
    ...blueprint.tables.map(({ matrix }) => matrix),
    ...blueprint.connections.flatMap(({ down, up }) => [down, up]),
    ...blueprint.banks.flatMap(({ gate, up, down }) => [gate.matrix, up.matrix, down.matrix]),
  ];
  for (const { data } of matrices) data.address = files.bytesOf(data).hostAddress;
}

function valuesOf({ source }: Vector, files: MappedFiles): Float32Array {
  if (source instanceof Float32Array) return source;
  return source.decode(files.bytesOf(source.stored).view());
}

/** The most RAM that loading borrows to gather weights in. */
const STAGING_BYTES = 128 * 2 ** 20;

export interface Upload {
  readonly device: Device;
  readonly stream: Stream;
  readonly files: MappedFiles;
  /** Hears of each piece, and may throw to stop. */
  readonly advance: (bytes: number) => void;
}

/** Copies the vectors and `matrices` into one allocation. */
export async function uploadWeights(
  vectors: readonly Vector[],
  matrices: readonly StoredMatrix[],
  { device, stream, files, advance }: Upload,
): Promise<void> {
  const arena = new Arena();
  const vectorRegions = vectors.map(({ length }) => arena.reserve(4 * length));
  const vectorBytes = arena.bytes;
  const regions = matrices.map(({ data }) => arena.reserve(data.bytes));
  arena.bind(device.allocate(arena.bytes));
  const stagingBytes = Math.max(vectorBytes, Math.min(STAGING_BYTES, arena.bytes));
  const staging = await device.allocateHost(stagingBytes, { pin: true });
  const send = async (start: number, bytes: number): Promise<void> => {
    stream.copy(arena.memory.slice(start, bytes), staging.slice(0, bytes));
    await stream.synchronize();
  };

  vectors.forEach((vector, i) => {
    const { buffer, byteOffset, byteLength } = valuesOf(vector, files);
    staging.view().set(new Uint8Array(buffer, byteOffset, byteLength), vectorRegions[i].offset);
    vector.address = vectorRegions[i].address;
  });
  await send(0, vectorBytes);

  for (let start = regions[0]?.offset ?? Infinity; start < arena.bytes; start += staging.bytes) {
    const end = Math.min(start + staging.bytes, arena.bytes);
    const copies = regions.flatMap(({ offset, bytes }, i) => {
      const [from, to] = [Math.max(offset, start), Math.min(offset + bytes, end)];
      if (from >= to) return [];
      const source = files.bytesOf(matrices[i].data).slice(from - offset, to - from);
      return [{ source, target: staging.slice(from - start, to - from) }];
    });
    await device.copyHost(copies);
    await send(start, end - start);
    advance(sum(copies.map(({ source }) => source.bytes)));
  }
  matrices.forEach(({ data }, i) => (data.address = regions[i].address));
  staging.free();
}

export function pairsOf({ connections }: Blueprint, files: MappedFiles): Pair<HostMemory>[] {
  const inFile = (matrix: StoredMatrix) => ({ ...matrix, memory: files.bytesOf(matrix.data) });
  return connections.map(({ down, up }) => ({ down: inFile(down), up: inFile(up) }));
}

/** An expert's block is its gate, up and down matrices. */
export function expertSource({ banks }: Blueprint, files: MappedFiles): BlockSource {
  const bankOf = banks.flatMap((bank) => Array.from({ length: bank.experts }, () => bank));
  return {
    sizes: bankOf.map((bank) => bank.blockBytes),
    pieces(block) {
      const { gate, up, down, firstBlock } = bankOf[block];
      return [gate, up, down].map(({ matrix, offset, fileStride }) => ({
        offset,
        source: files.bytesOf(matrix.data, (block - firstBlock) * fileStride),
      }));
    },
  };
}
