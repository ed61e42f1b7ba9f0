/** One use of memory, such as "dense weights" or "expert slots". */
export interface PlanEntry {
  readonly name: string;
  readonly bytes: number;
}

/** Where every byte of a model goes. */
export interface MemoryPlan {
  readonly device: "cuda" | "cpu";
  readonly contextLength: number;
  /** Where experts live when they are not in a slot; "file" means that there is no cache. */
  readonly expertMode: "mirror" | "resident" | "budget" | "file";
  readonly experts: number;
  readonly slots: number;
  /** How many requests run at once. */
  readonly parallel: number;
  /** The most tokens of a prompt in one chunk, and in one sweep of the experts that have no slot. */
  readonly chunkTokens: number;
  readonly sweepTokens: number;
  /** How much of the slots a full context and all requests' recurrent states take while in use. */
  readonly lentBytes: number;
  /** The most RAM for saved conversations. */
  readonly promptCacheBytes: number;
  /** The most tokens of one picture; 0 without a projector. */
  readonly imageMaxTokens: number;
  /** What limits the speed, and what would help, as sentences for the user. */
  readonly limits: readonly string[];
  readonly vram: readonly PlanEntry[];
  readonly ram: readonly PlanEntry[];
  /** Read in place from the mapped file. */
  readonly file: readonly PlanEntry[];
  /** Choices that the plan made by itself, as sentences for the user. */
  readonly notes: readonly string[];
}
