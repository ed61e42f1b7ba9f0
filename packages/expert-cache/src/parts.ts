// The pieces of an open cache, as its longer operations need them.

import type { Directory } from "./directory.ts";
import type { Gate } from "./gate.ts";
import type { DeviceLink } from "./link.ts";
import type { Policy } from "./policy.ts";
import type { Storage } from "./storage.ts";
import type { Transfers } from "./transfers.ts";

export interface Parts {
  readonly storage: Storage;
  readonly directory: Directory;
  readonly link: DeviceLink;
  readonly transfers: Transfers;
  readonly policy: Policy;
  readonly gate: Gate;
}

/** Waits for the copies in flight, commits them between windows, and throws if one failed. */
export async function finishCopies(parts: Parts, signal?: AbortSignal): Promise<void> {
  await parts.link.drain();
  await parts.gate.whenQuiet(() => parts.policy.commit(), signal);
  parts.link.rethrow();
}
