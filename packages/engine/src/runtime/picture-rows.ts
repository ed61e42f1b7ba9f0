// Runs the picture encoder, and keeps its latest results. Its weights stay in their file: a GPU is
// brought one stage's while it computes the stage before, into scratch memory that the slots lend.

import type { HostBuffer, HostMemory, Memory } from "@moraine/cuda-runtime";
import { EngineError, IF_DAMAGED } from "../errors.ts";
import type { Stored } from "../model/blueprint.ts";
import { type Picture, picturesIn, type PlacedPicture, tokensOf } from "../model/picture.ts";
import { Arena, float32s, type HostRegion, regionBytes } from "../ops/memory.ts";
import { clipRows, type GivenRows } from "../ops/ops.ts";
import { type EncoderPasses, PICTURES_KEPT } from "../passes/encoder-passes.ts";
import { Recent } from "../recent.ts";
import type { Machine } from "./machine.ts";
import type { Prefill } from "./prefill.ts";

function regionOf(memory: HostMemory): HostRegion {
  const arena = new Arena<HostMemory>();
  const region = arena.reserve(memory.bytes);
  arena.bind(memory);
  return region;
}

export class PictureRows {
  private readonly room: number;
  private readonly kept: Recent<HostBuffer>;
  private hasStaging = false;

  constructor(
    private readonly machine: Machine,
    private readonly passes: EncoderPasses,
    private readonly prefill: Prefill,
    private readonly inFile: (stored: Stored) => HostMemory,
    mostTokens: number,
  ) {
    this.room = PICTURES_KEPT * mostTokens;
    this.kept = new Recent(this.room, (buffer) => buffer.free());
  }

  /** How many of `count` tokens from `start` one pass can take, since it needs all their rows at once. */
  reach(pictures: readonly PlacedPicture[], start: number, count: number): number {
    let tokens = 0;
    const surplus = picturesIn(pictures, start, start + count).find(
      (picture) => (tokens += tokensOf(picture)) > this.room,
    );
    return surplus ? surplus.start - start : count;
  }

  /** Valid until the next call. */
  async within(
    pictures: readonly PlacedPicture[],
    start: number,
    count: number,
    signal?: AbortSignal,
  ): Promise<GivenRows[]> {
    const given = [];
    for (const picture of picturesIn(pictures, start, start + count)) {
      const [{ digest }, tokens] = [picture, tokensOf(picture)];
      const buffer =
        this.kept.get(digest) ?? this.kept.set(digest, await this.encode(picture, signal), tokens);
      given.push({
        first: picture.start,
        tokens,
        rows: regionOf(buffer).part(0, this.rowBytes(picture)),
      });
    }
    return clipRows(given, start, count);
  }

  private rowBytes(picture: Picture): number {
    return 4 * tokensOf(picture) * this.passes.encoder.tokenWidth;
  }

  /** The CPU reads it in place. For a GPU, pinning would take longer than the driver's copy. */
  private allocate(bytes: number): Promise<HostBuffer> {
    const { device } = this.machine;
    return device.allocateHost(regionBytes(bytes), { pin: device.kind === "host" });
  }

  private async encode(picture: Picture, signal?: AbortSignal): Promise<HostBuffer> {
    const { machine, passes } = this;
    const bytes = await picture.pixels();
    const rows = await this.allocate(this.rowBytes(picture));
    let pixels: HostBuffer | undefined;
    try {
      pixels = await this.allocate(bytes.length);
      pixels.view().set(bytes);
      const source = regionOf(pixels);
      await this.prefill.withScratch(passes.scratchBytes(tokensOf(picture)), (scratch) =>
        machine.withFiles(() =>
          this.runStages(picture, source, scratch, rows, signal).finally(() =>
            machine.stream.synchronize(),
          ),
        ),
      );
      if (float32s(regionOf(rows).part(0, this.rowBytes(picture))).includes(NaN)) {
        throw new EngineError(
          "bad-model",
          `${passes.encoder.files[0]} gives no numbers; ${IF_DAMAGED}`,
        );
      }
    } catch (error) {
      rows.free();
      throw error;
    } finally {
      pixels?.free();
    }
    return rows;
  }

  private async runStages(
    picture: Picture,
    pixels: HostRegion,
    scratch: Memory,
    out: HostMemory,
    signal?: AbortSignal,
  ): Promise<void> {
    const { machine, passes } = this;
    for (const [index, stage] of passes.encoder.stages.entries()) {
      const { recorder, weights, rows } = passes.record(index, picture, pixels);
      recorder.scratch.bind(scratch);
      if (weights) await this.stage(index, weights.address);
      else for (const stored of stage.weights) stored.address = this.inFile(stored).hostAddress;
      await machine.stream.synchronize(); // the next stage's buffer is now free
      signal?.throwIfAborted();
      await recorder.run(machine);
      if (rows) machine.stream.copy(out.slice(0, rows.bytes), rows.memory);
    }
  }

  /** Reads a stage's weights into their buffer, from which they will go to `address`. */
  private async stage(index: number, address: number): Promise<void> {
    const {
      device,
      passes: { control },
    } = this.machine;
    const { staging, encoder } = this.passes;
    if (!this.hasStaging)
      staging.bind(await device.allocateHost(staging.bytes, { pin: control.host.memory.pinned }));
    this.hasStaging = true;
    const buffer = this.passes.stagingOf(index)!.memory;
    let offset = 0;
    const copies = encoder.stages[index].weights.map((stored) => {
      const target = buffer.slice(offset, stored.bytes);
      stored.address = address + offset;
      offset += regionBytes(stored.bytes);
      return { source: this.inFile(stored), target };
    });
    await device.copyHost(copies);
  }
}
