// What every CUDA recording is made for: the card, and the memory that all recordings share.

import type { CudaDevice } from "@moraine/cuda-runtime";
import type { HostRegion } from "../../ops/memory.ts";
import type { ExpertBank } from "../../ops/operations.ts";
import type { ScheduleBuffers } from "./expert-feed.ts";
import type { HandOffMemory } from "./hand-off-memory.ts";

export type Card = Pick<CudaDevice, "multiprocessors" | "sharedBytesPerBlock">;

export interface CardSetup {
  readonly card: Card;
  readonly banks: readonly ExpertBank[];
  readonly handOff: HandOffMemory;
  readonly schedules: ScheduleBuffers;
  /** Where a timed window leaves its times. */
  readonly stamps: HostRegion;
}
