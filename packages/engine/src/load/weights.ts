// Where a blueprint's weights lie in the mapped files.

import type { Device, HostMemory, MappedFile } from "@moraine/cuda-runtime";
import type { BlockSource } from "@moraine/expert-cache";
import type { Pair } from "@moraine/hyper-connection";
import { EngineError } from "../errors.ts";
import type { Blueprint, Stored, StoredMatrix } from "../model/blueprint.ts";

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
