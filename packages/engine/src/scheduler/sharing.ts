// Whether requests decode in one window or take turns. A shared window reads the dense weights once
// for all its rows, but its rows need different experts and bring no guesses. So both are timed.

import { MAX_WINDOW } from "../ops/native.gen.ts";

/** So many windows are timed before a choice is made, and after that one in `PROBE_INTERVAL`. */
const FIRST_WINDOWS = 4;
const PROBE_INTERVAL = 64;

/** Recent windows of one number of rows. */
class Timing {
  windows = 0;
  private tokens = 0;
  private milliseconds = 0;

  get millisecondsPerToken(): number {
    return this.milliseconds / this.tokens;
  }

  add(tokens: number, milliseconds: number): void {
    // The first window of a size also records its program.
    if (this.windows++ === 0) return;
    this.tokens += tokens - this.tokens / 8;
    this.milliseconds += milliseconds - this.milliseconds / 8;
  }
}

export class Sharing {
  private readonly timings = Array.from({ length: MAX_WINDOW + 1 }, () => new Timing());
  private choices = 0;

  /** How many rows the next window takes when so many wait: one, or as many as it can. */
  rowsFor(waiting: number): number {
    const most = Math.min(waiting, MAX_WINDOW);
    if (most === 1) return 1;
    const [alone, shared] = [this.timings[1], this.timings[most]];
    if (shared.windows < FIRST_WINDOWS) return most;
    if (alone.windows < FIRST_WINDOWS) return 1;
    const pays = shared.millisecondsPerToken < alone.millisecondsPerToken;
    const isProbe = ++this.choices % PROBE_INTERVAL === 0;
    return pays === isProbe ? 1 : most;
  }

  /** Hears of a window of so many requests' rows, which gave so many tokens in all. */
  time(rows: number, tokens: number, milliseconds: number): void {
    if (tokens >= rows) this.timings[rows].add(tokens, milliseconds);
  }
}
