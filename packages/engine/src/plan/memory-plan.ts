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
  readonly vram: readonly PlanEntry[];
  readonly ram: readonly PlanEntry[];
  /** Read in place from the mapped file. */
  readonly file: readonly PlanEntry[];
  /** Choices that the plan made by itself, as sentences for the user. */
  readonly notes: readonly string[];
}
