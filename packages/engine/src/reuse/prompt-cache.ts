// Brings the model's one sequence to the end of a prompt with the least reading. Recurrent state
// cannot be rewound, so it resumes from checkpoints, which it keeps under a byte budget.

import type { Checkpoint, ReadOptions, Sequence } from "../sequence/contract.ts";

interface Entry {
  readonly checkpoint: Checkpoint;
  readonly length: number;
  /** The longest other entry that this one continues. */
  parent: Entry | undefined;
  /** The request that last saved it or resumed from it. */
  usedAt: number;
  /** Whether a later prompt went on past it. */
  passed: boolean;
}

/** Reading this many tokens again is cheaper than a checkpoint for the last message. */
const NOT_WORTH_SAVING = 8;

export class PromptCache {
  #entries: Entry[] = [];
  #request = 0;
  /** A checkpoint of this length was seen to exceed the budget on its own. */
  #tooLong: number;

  constructor(
    private readonly sequence: Sequence,
    private readonly budgetBytes: number,
    private readonly log: (message: string) => void,
  ) {
    this.#tooLong = budgetBytes > 0 ? Infinity : 0;
  }

  get size(): number {
    return this.#entries.length;
  }

  /**
   * Leaves the sequence holding exactly `tokens`, and returns how many it did not have to read.
   * `boundaries` are the positions at which messages start; the last is the reply's.
   */
  async read(
    tokens: readonly number[],
    boundaries: readonly number[],
    {
      signal,
      onProgress,
    }: { signal: AbortSignal; onProgress?: (done: number, total: number) => void },
  ): Promise<number> {
    const { sequence } = this;
    const shared = await this.#resume(tokens, boundaries);
    const cached = sequence.tokens.length;

    const marks = this.#chooseMarks(tokens, boundaries, shared);
    if (marks.includes(cached)) await this.#saveSequence();
    this.#evict();
    const options: ReadOptions = {
      signal,
      onProgress: (done) => onProgress?.(done, tokens.length - cached),
      checkpointAt: marks.filter((mark) => mark > cached),
      onCheckpoint: (checkpoint) => {
        this.#add(checkpoint);
        this.#evict();
      },
    };
    if (cached < tokens.length) await sequence.read(tokens.slice(cached), options);
    return cached;
  }

  /** Saves what the sequence holds, and empties it for some other use. */
  async vacate(): Promise<void> {
    await this.#saveSequence();
    this.#evict();
    this.sequence.clear();
  }

  dispose(): void {
    for (const { checkpoint } of this.#entries.splice(0)) checkpoint.dispose();
  }

  /** Goes to the longest known prefix. Returns the most tokens shared with anything known. */
  async #resume(tokens: readonly number[], boundaries: readonly number[]): Promise<number> {
    const { sequence } = this;
    const known = [sequence.tokens, ...this.#entries.map((entry) => entry.checkpoint.tokens)];
    const shared = Math.max(...known.map((other) => sharedLength(other, tokens)));
    const live = isPrefix(sequence.tokens, tokens) ? sequence.tokens.length : -1;
    const prefixes = this.#prefixesOf(tokens);
    const best = prefixes.at(-1);
    const start = Math.max(live, best?.length ?? 0);
    if ((shared > start || start === 0) && known.some((other) => other.length > 0)) {
      const message = boundaries.filter((boundary) => boundary <= shared).length;
      this.log(
        `prompt cache: the prompt diverges at token ${shared}, in message ${Math.max(message, 1)}; ` +
          `resuming from token ${start}`,
      );
    }

    // A side request is about to replace the sequence, and its conversation may come back.
    if (live < 0) await this.#saveSequence();
    this.#request++;
    for (const entry of prefixes) entry.passed = entry.length < (boundaries.at(-2) ?? start);
    if (best) best.usedAt = this.#request;
    if (live < start) {
      if (best) await sequence.restore(best.checkpoint);
      else sequence.clear();
    }
    return shared;
  }

  /** The lengths at which a later prompt is likely to part from this one. */
  #chooseMarks(tokens: readonly number[], boundaries: readonly number[], shared: number): number[] {
    const reply = boundaries.at(-1) ?? tokens.length;
    const others = [
      boundaries[1], // after the system text and tools, for the next conversation
      boundaries.findLast((boundary) => boundary <= shared), // where two prompts already parted
      boundaries.at(-2), // before the last message, which may be edited
    ].filter((mark) => mark !== undefined && mark < reply) as number[];

    const marks: number[] = [];
    let saved = this.#prefixesOf(tokens).at(-1)?.length ?? 0;
    for (const mark of others.sort((a, b) => a - b)) {
      if (mark < this.sequence.tokens.length || mark - saved <= NOT_WORTH_SAVING) continue;
      marks.push((saved = mark));
    }
    return [...marks, reply].filter((mark) => mark > 0 && mark < this.#tooLong);
  }

  async #saveSequence(): Promise<void> {
    const { tokens } = this.sequence;
    const saved = this.#prefixesOf(tokens).at(-1)?.length ?? 0;
    if (tokens.length > saved && tokens.length < this.#tooLong) {
      this.#add(await this.sequence.checkpoint());
    }
  }

  #add(checkpoint: Checkpoint): void {
    this.#entries.push({
      checkpoint,
      length: checkpoint.tokens.length,
      parent: this.#prefixesOf(checkpoint.tokens).at(-1),
      usedAt: this.#request,
      passed: false,
    });
  }

  #evict(): void {
    while (this.#entries.length > 0 && this.sequence.checkpointBytes > this.budgetBytes) {
      const victim = this.#entries.reduce((a, b) => (this.#worth(b) < this.#worth(a) ? b : a));
      this.#entries = this.#entries.filter((entry) => entry !== victim);
      for (const entry of this.#entries) if (entry.parent === victim) entry.parent = victim.parent;
      victim.checkpoint.dispose();
      if (this.#entries.length > 0) continue;
      this.#tooLong = Math.min(this.#tooLong, victim.length);
      this.log(`prompt cache: ${victim.length} tokens do not fit; raise --prompt-cache-gib`);
    }
  }

  // The newest checkpoints of a conversation stand for all of its tokens, so that a long one
  // outlasts many short side requests. One that the conversation has passed is a fallback, and
  // saves only the stretch since the one before it.
  #worth({ length, parent, passed, usedAt }: Entry): number {
    const tokensSaved = passed ? (length - (parent?.length ?? 0)) / 4 : length;
    return tokensSaved / (this.#request - usedAt + 1);
  }

  /** Shortest first. */
  #prefixesOf(tokens: readonly number[]): Entry[] {
    return this.#entries
      .filter((entry) => isPrefix(entry.checkpoint.tokens, tokens))
      .sort((a, b) => a.length - b.length);
  }
}

function sharedLength(a: readonly number[], b: readonly number[]): number {
  const most = Math.min(a.length, b.length);
  let length = 0;
  while (length < most && a[length] === b[length]) length++;
  return length;
}

function isPrefix(prefix: readonly number[], tokens: readonly number[]): boolean {
  return prefix.length <= tokens.length && sharedLength(prefix, tokens) === prefix.length;
}
