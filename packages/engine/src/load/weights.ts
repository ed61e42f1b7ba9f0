// Gives every weight of a blueprint its address: in the mapped file, or in a copy on the device.

import type { Device, HostMemory, MappedFile, Stream } from "@moraine/cuda-runtime";
import type { BlockSource } from "@moraine/expert-cache";
import type { Pair } from "@moraine/hyper-connection";
import { EngineError } from "../errors.ts";
import type { Blueprint, Stored, StoredMatrix, Vector } from "../model/blueprint.ts";
import { alignUp, Arena, type Region } from "../ops/memory.ts";
import { MIB, sum } from "../sizes.ts";

export class MappedFiles {
  private readonly files = new Map<string, MappedFile>();

  /** With `direct`, copies from the files bypass the page cache. */
  constructor(
    private readonly device: Device,
    private readonly direct: boolean,
  ) {}

  bytesOf({ file, offset, bytes }: Stored, shift = 0): HostMemory {
    const mapped = this.files.get(file) ?? this.device.mapFile(file, { direct: this.direct });
    this.files.set(file, mapped);
    return mapped.slice(offset + shift, bytes);
  }

  /** Runs work that reads the files. If one has changed by its end, that is the error. */
  readonly during = async (work: () => Promise<void>): Promise<void> => {
    await work().finally(() => {
      try {
        for (const file of this.files.values()) file.check();
      } catch (error) {
        throw new EngineError("bad-model", `${(error as Error).message}; load the model again`);
      }
    });
  };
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

/** The most RAM that loading borrows to gather weights in. */
const STAGING_BYTES = 128 * MIB;

export interface Upload {
  readonly stream: Stream;
  readonly pin: boolean;
  /** Hears of each piece, and may throw to stop. */
  readonly advance: (bytes: number) => void;
}

/** The vectors and some matrices in one allocation. They have their addresses before their bytes. */
export class DeviceWeights {
  private readonly arena = new Arena();
  private readonly vectorRegions: readonly Region[];
  private readonly regions: readonly Region[];

  constructor(
    private readonly vectors: readonly Vector[],
    private readonly matrices: readonly StoredMatrix[],
    private readonly device: Device,
    private readonly files: MappedFiles,
  ) {
    const { arena } = this;
    this.vectorRegions = vectors.map(({ length }) => arena.reserve(4 * length));
    this.regions = matrices.map(({ data }) => arena.reserve(data.bytes));
    arena.bind(device.allocate(arena.bytes));
    vectors.forEach((vector, i) => (vector.address = this.vectorRegions[i].address));
    matrices.forEach(({ data }, i) => (data.address = this.regions[i].address));
  }

  async upload({ stream, pin, advance }: Upload): Promise<void> {
    const { arena, regions, matrices, device, files } = this;
    const vectorBytes = regions.at(0)?.offset ?? arena.bytes;
    const stagingBytes = Math.max(vectorBytes, Math.min(STAGING_BYTES, arena.bytes));
    const staging = await device.allocateHost(stagingBytes, { pin });
    const send = async (start: number, bytes: number): Promise<void> => {
      stream.copy(arena.memory.slice(start, bytes), staging.slice(0, bytes));
      await stream.synchronize();
    };

    (await this.vectorValues()).forEach(({ buffer, byteOffset, byteLength }, i) => {
      staging
        .view()
        .set(new Uint8Array(buffer, byteOffset, byteLength), this.vectorRegions[i].offset);
    });
    await send(0, vectorBytes);

    for (let start = vectorBytes; start < arena.bytes; start += staging.bytes) {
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
    staging.free();
  }

  private async vectorValues(): Promise<Float32Array[]> {
    const sources = this.vectors.map(({ source }) => source);
    const sizes = sources.map((one) => ("stored" in one ? one.stored.bytes : 0));
    const buffer = await this.device.allocateHost(sum(sizes.map((size) => alignUp(size, 16))));
    let end = 0;
    const targets = sizes.map((size) =>
      buffer.slice((end += alignUp(size, 16)) - alignUp(size, 16), size),
    );
    await this.device.copyHost(
      sources.flatMap((one, i) =>
        "stored" in one ? { target: targets[i], source: this.files.bytesOf(one.stored) } : [],
      ),
    );
    const values = sources.map((one, i) =>
      "stored" in one ? one.decode(targets[i].view().slice()) : one,
    );
    buffer.free();
    return values;
  }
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
