// Polls /status for the other modules.

import { fetchStatus } from "./api.js";

const POLL_MILLISECONDS = 500;
/** A frozen server accepts the connection and never answers. */
const PATIENCE_MILLISECONDS = 4000;

const listeners = [];

/** The listener gets the status, or undefined and the error. */
export function onStatus(listener) {
  listeners.push(listener);
}

async function poll() {
  if (!document.hidden) {
    const outcome = await fetchStatus(AbortSignal.timeout(PATIENCE_MILLISECONDS)).then(
      (status) => [status],
      (error) => [undefined, error],
    );
    for (const listener of listeners) queueMicrotask(() => listener(...outcome));
  }
  setTimeout(() => void poll(), POLL_MILLISECONDS);
}

void poll();
