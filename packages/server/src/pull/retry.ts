// Trying again after a failure that may pass.

import { setTimeout as sleep } from "node:timers/promises";
import { PullError } from "./errors.ts";

export interface RetryOptions {
  /** The waits before each new try, in milliseconds, unless the hub asks for longer ones. */
  readonly retryDelays?: readonly number[];
  readonly log?: (line: string) => void;
  readonly signal?: AbortSignal | undefined;
}

const RETRY_DELAYS = [500, 1000, 2000, 4000, 8000];
const LONGEST_WAIT_SECONDS = 600;

/** An attempt during which `progress` grew earns a fresh set of tries. */
export async function retry<T>(
  attempt: () => Promise<T>,
  { retryDelays = RETRY_DELAYS, log, signal }: RetryOptions,
  progress: () => number = () => 0,
): Promise<T> {
  for (let failures = 0; ; failures++) {
    const before = progress();
    try {
      return await attempt();
    } catch (error) {
      if (!(error instanceof PullError) || error.code !== "network") throw error;
      if (progress() > before) failures = 0;
      const giveUp = (advice: string) =>
        new PullError("network", `${error.message} ${advice}`, { cause: error });
      if (error.retryAfterSeconds > LONGEST_WAIT_SECONDS) {
        throw giveUp(`It asks for a pause of ${Math.ceil(error.retryAfterSeconds / 60)} minutes.`);
      }
      if (failures >= retryDelays.length) throw giveUp("Run the command again to resume.");
      const seconds = Math.max(retryDelays[failures] / 1000, error.retryAfterSeconds);
      log?.(`${error.message} Trying again in ${seconds} s.`);
      await sleep(seconds * 1000, undefined, { signal });
    }
  }
}
