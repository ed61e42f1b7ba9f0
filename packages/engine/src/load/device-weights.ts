// The copies of a blueprint's weights that kernels read.

import type { Device, HostMemory, Memory } from "@moraine/cuda-runtime";
import type { Executor } from "../backend/backend.ts";
import { deviceBytes, isPacked, packInto } from "../backend/cuda/packing.ts";
import type { StoredMatrix, Vector } from "../model/blueprint.ts";
import { alignUp, Arena, type Region, regionBytes } from "../ops/memory.ts";
import { STRIP_ROWS } from "../ops/native.gen.ts";
import { MIB, sum } from "../sizes.ts";
import type { MappedFiles } from "./weights.ts";

/** The most RAM that loading borrows to gather weights in. */
const STAGING_BYTES = 128 * MIB;

export interface Upload {
  readonly executor: Executor;
  /** Device memory that is free meanwhile. Matrices pass through it. */
  readonly scratch: Memory;
  readonly pin: boolean;
  /** Hears of each piece, and may throw to stop. */
  readonly advance: (bytes: number) => void;
}

/** Whole strips of a matrix, which wait `at` so many bytes into the staging memory. */
interface Piece {
  readonly matrix: StoredMatrix;
  readonly source: HostMemory;
  readonly target: Memory;
  readonly at: number;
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
    this.regions = matrices.map((matrix) => arena.reserve(deviceBytes(matrix)));
    arena.bind(device.allocate(arena.bytes));
    vectors.forEach((vector, i) => (vector.address = this.vectorRegions[i].address));
    matrices.forEach(({ data }, i) => (data.address = this.regions[i].address));
  }

  async upload({ executor, scratch, pin, advance }: Upload): Promise<void> {
    const [{ arena, regions, device }, { stream, gpu }] = [this, executor];
    const vectorBytes = regions.at(0)?.offset ?? arena.bytes;
    const batchBytes = Math.min(STAGING_BYTES, scratch.bytes, arena.bytes);
    const staging = await device.allocateHost(Math.max(vectorBytes, batchBytes), { pin });

    (await this.vectorValues()).forEach(({ buffer, byteOffset, byteLength }, i) => {
      staging
        .view()
        .set(new Uint8Array(buffer, byteOffset, byteLength), this.vectorRegions[i].offset);
    });
    stream.copy(arena.memory.slice(0, vectorBytes), staging.slice(0, vectorBytes));
    await stream.synchronize();

    for (const batch of this.batches(batchBytes)) {
      const staged = ({ at, source }: Piece) => staging.slice(at, source.bytes);
      await device.copyHost(
        batch.map((piece) => ({ source: piece.source, target: staged(piece) })),
      );
      for (const piece of batch) {
        const { matrix, source, target, at } = piece;
        const data = isPacked(matrix) ? scratch.slice(at, source.bytes) : target;
        stream.copy(data, staged(piece));
        if (data !== target) gpu!.queue(packInto(target, { ...matrix, data }));
      }
      await stream.synchronize();
      advance(sum(batch.map(({ source }) => source.bytes)));
    }
    staging.free();
  }

  /** All matrices, in pieces that together take at most so many bytes. */
  private *batches(bytes: number): Generator<Piece[]> {
    let [batch, at] = [[] as Piece[], 0];
    for (const [i, whole] of this.matrices.entries()) {
      const { rowBytes } = whole;
      const most = STRIP_ROWS * Math.max(1, Math.floor(bytes / rowBytes / STRIP_ROWS));
      for (let first = 0; first < whole.rows; first += most) {
        const matrix = { ...whole, rows: Math.min(most, whole.rows - first) };
        const source = this.files
          .bytesOf(whole.data)
          .slice(first * rowBytes, matrix.rows * rowBytes);
        const target = this.regions[i].part(
          deviceBytes({ ...whole, rows: first }),
          deviceBytes(matrix),
        );
        if (at + source.bytes > bytes) {
          yield batch;
          [batch, at] = [[], 0];
        }
        batch.push({ matrix, source, target: target.memory, at });
        at += regionBytes(source.bytes);
      }
    }
    yield batch;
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
