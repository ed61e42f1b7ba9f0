// The CUDA backend: what its recordings share.

import type { CudaDevice } from "@moraine/cuda-runtime";
import type { HostRegion } from "../../ops/memory.ts";
import type { ExpertBank } from "../../ops/operations.ts";
import type { Backend, Control } from "../backend.ts";
import { type ScheduleBuffers, scheduleBytes } from "./expert-feed.ts";
import { HandOffMemory } from "./hand-off-memory.ts";
import { CudaPrefill } from "./prefill-recorder.ts";
import { CudaWindow, MAX_STAMPS } from "./window-recorder.ts";

export type Card = Pick<CudaDevice, "name" | "multiprocessors" | "sharedBytesPerBlock">;

/** The longest chunk. Beyond it, arithmetic takes longer than a fast link's sweep of the experts. */
export const LONGEST_CHUNK = 8192;

export class CudaBackend implements Backend {
  readonly mixesSequences = true;
  readonly handOff: HandOffMemory;
  readonly schedules: ScheduleBuffers;
  /** Where a timed window leaves its times. */
  readonly stamps: HostRegion;

  /** For a model of this `width`. */
  constructor(
    readonly card: Card,
    readonly banks: readonly ExpertBank[],
    width: number,
    control: Control,
  ) {
    const { host } = control;
    const bytes = Math.max(0, ...banks.map((b) => scheduleBytes(b, LONGEST_CHUNK)));
    this.handOff = new HandOffMemory(control, width);
    this.schedules = { routes: host.reserve(bytes), schedule: host.reserve(bytes) };
    this.stamps = host.reserve(8 * MAX_STAMPS);
  }

  recordWindow(sequences: number): CudaWindow {
    return new CudaWindow(this, sequences);
  }

  recordPrefill(chunks: readonly number[]): CudaPrefill {
    return new CudaPrefill(this, chunks);
  }
}
