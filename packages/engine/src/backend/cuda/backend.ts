// The CUDA backend. It records windows and prefill for one card.

import type { HostRegion } from "../../ops/memory.ts";
import type { ExpertBank } from "../../ops/operations.ts";
import type { Backend, Control } from "../backend.ts";
import type { Card, CardSetup } from "./card.ts";
import { type ScheduleBuffers, scheduleBytes } from "./expert-feed.ts";
import { HandOffMemory } from "./hand-off-memory.ts";
import { CudaPrefill } from "./prefill-recorder.ts";
import { CudaWindow, MAX_STAMPS } from "./window-recorder.ts";

/** The longest chunk. Beyond it, arithmetic takes longer than a fast link's sweep of the experts. */
export const LONGEST_CHUNK = 8192;

export class CudaBackend implements Backend, CardSetup {
  readonly mixesSequences = true;
  readonly handOff: HandOffMemory;
  readonly schedules: ScheduleBuffers;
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
