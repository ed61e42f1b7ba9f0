// The memory through which the GPU hands experts to the CPU and hears back. supply/hand-off.ts is
// the CPU's end.

import { type HostRegion, later, type Pointer, type Region } from "../../ops/memory.ts";
import { MAX_ROUTES, MAX_WINDOW, type Structs } from "../../ops/native.gen.ts";
import type { Control } from "../backend.ts";
import { sizeOf } from "../structs.ts";
import type { Transfer } from "./transfers.ts";

/** In a longer chunk, the experts have too many routes for the CPU to be of help. */
export const LONGEST_SHARED_CHUNK = 2048;
/** The most routes of a chunk that the CPU takes. */
export const MOST_SHARED_ROUTES = 2048;
/** Windows resets a card whose kernel runs for 2 s. After this, the host takes over the wait. */
const GPU_WAIT_MILLISECONDS = 1000;

type Part = "mailbox" | "inputs" | "outputs";

export class HandOffMemory {
  readonly host: Readonly<Record<Part | "misses", HostRegion>>;
  /** A RoutePlan. */
  readonly plan: Region;
  readonly forKernels: Structs["HandOff"];
  /**
   * Copies of the host's regions in VRAM. A window's kernels use them if no RAM could be pinned.
   */
  private readonly twins: Readonly<Record<Part, Region>>;

  /** For rows of this `width`. */
  constructor({ host, device }: Control, width: number) {
    const [mailboxBytes, rowBytes] = [sizeOf("Mailbox"), 4 * width];
    this.host = {
      mailbox: host.reserve(mailboxBytes),
      inputs: host.reserve(LONGEST_SHARED_CHUNK * rowBytes),
      outputs: host.reserve(MOST_SHARED_ROUTES * rowBytes),
      misses: host.reserve(MOST_SHARED_ROUTES * sizeOf("Miss")),
    };
    this.plan = device.reserve(sizeOf("RoutePlan"));
    this.twins = {
      mailbox: device.reserve(mailboxBytes),
      inputs: device.reserve(MAX_WINDOW * rowBytes),
      outputs: device.reserve(MAX_ROUTES * rowBytes),
    };
    const reach = (part: Part): Pointer =>
      later(() => (this.isPinned ? this.host : this.twins)[part].address);
    this.forKernels = {
      mailbox: reach("mailbox"),
      inputs: reach("inputs"),
      outputs: reach("outputs"),
      waitMilliseconds: GPU_WAIT_MILLISECONDS,
    };
  }

  get isPinned(): boolean {
    return this.host.mailbox.memory.pinned;
  }

  /** What has to be zero when the hand-off starts. */
  get onDevice(): Region[] {
    return [this.plan, this.twins.mailbox];
  }

  /**
   * Explicit copies of a request to the CPU, or of its answer back. They are needed only if the
   * mailbox is not pinned.
   */
  relay(to: "cpu" | "gpu"): Transfer[] {
    if (this.isPinned) return [];
    return (["mailbox", to === "cpu" ? "inputs" : "outputs"] as const).map((part) => {
      const twin = this.twins[part];
      const host = this.host[part].part(0, twin.bytes);
      return to === "cpu" ? { target: host, source: twin } : { target: twin, source: host };
    });
  }
}
