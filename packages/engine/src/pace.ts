// Long synchronous loops, cut into slices so that timers and sockets are served in between.

import { setImmediate } from "node:timers/promises";

const SLICE_MILLISECONDS = 4;

/** Runs `work` to its end, or until `isEnough`. It may be paused wherever it yields. */
export async function paced(
  work: Iterable<void>,
  signal?: AbortSignal,
  isEnough?: () => boolean,
): Promise<void> {
  let deadline = performance.now() + SLICE_MILLISECONDS;
  for (const _ of work) {
    if (isEnough?.()) return;
    if (performance.now() < deadline) continue;
    await setImmediate();
    signal?.throwIfAborted();
    deadline = performance.now() + SLICE_MILLISECONDS;
  }
}

export function atOnce(work: Iterable<void>): void {
  for (const _ of work);
}
