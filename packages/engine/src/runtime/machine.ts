// A loaded model's working parts, as windows and prefill use them.

import type { Device } from "@moraine/cuda-runtime";
import type { Placement } from "@moraine/hyper-connection";
import type { Executor } from "../backend/backend.ts";
import type { RowReader } from "../passes/inputs.ts";
import type { Passes } from "../passes/passes.ts";
import type { Room } from "../supply/room.ts";
import type { Supply } from "../supply/supply.ts";

export interface Machine extends Executor, RowReader {
  readonly device: Device;
  readonly passes: Passes;
  readonly supply: Supply;
  readonly room: Room;
  /** Absent where the hyper-connections are read in place, or there are none. */
  readonly pairs?: Placement;
  /** Runs a pass, and fails it if a file of the model has changed. */
  withFiles(pass: () => Promise<void>): Promise<void>;
}
