// What the expert cache learns from a prefill pass.

import type { ExpertCache } from "@moraine/expert-cache";
import type { FeedRequest } from "../backend/cuda/expert-feed.ts";
import type { ExpertBank } from "../ops/operations.ts";
import { sum } from "../sizes.ts";
import type { Schedule } from "./schedule.ts";

/** How many of a pass's last tokens choose what the slots hold. */
const OBSERVED_TOKENS = 48;

export class ObservedRoutes {
  /** Each block's routes. */
  private readonly totals: Float64Array;
  /** A row for each of the last tokens, whose first `filled` entries are the blocks that it used. */
  private readonly recent: Int32Array;
  private readonly rows: number;
  private readonly stride: number;
  private filled = 0;

  constructor(
    private readonly cache: ExpertCache,
    private readonly request: FeedRequest,
  ) {
    const { banks, chunks } = request;
    this.totals = new Float64Array(cache.hostTable.bytes / 8);
    this.rows = Math.min(chunks[chunks.length - 1], OBSERVED_TOKENS);
    this.stride = sum(banks.map(({ used }) => used));
    this.recent = new Int32Array(this.rows * this.stride);
  }

  add({ experts, firstBlock, used }: ExpertBank, schedule: Schedule, isLastChunk: boolean): void {
    for (let expert = 0; expert < experts; expert++) {
      this.totals[firstBlock + expert] += schedule.countOf(expert);
    }
    if (!isLastChunk) return;
    const { recent, rows, stride, filled } = this;
    const routes = schedule.routes.subarray(-rows * used);
    for (let row = 0; row < rows; row++) {
      for (let i = 0; i < used; i++) {
        recent[row * stride + filled + i] = firstBlock + routes[row * used + i];
      }
    }
    this.filled += used;
  }

  /** The last tokens count only if they went through every layer. */
  report(): void {
    this.cache.observeTotals(this.totals, sum(this.request.chunks));
    if (this.filled === this.stride) this.cache.observe(this.recent, this.rows);
  }
}
