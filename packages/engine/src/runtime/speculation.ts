// Guesses the next tokens, so that one window can check several. A guess only ever saves time: it
// counts if it equals the token that was sampled in its place.

import { BUCKET_DEPTH, MAX_WINDOW } from "../ops/native.gen.ts";
import type { Continuation } from "../passes/inputs.ts";
import type { Windows } from "./windows.ts";

const SHORTEST_REPEAT = 3;
const LONGEST_REPEAT = 12;
const MOST_REPEATS_TRIED = 64;
const MOST_DRAFTS = 3;
/** Below this probability, the draft block's guess is not offered. */
const LEAST_CONFIDENCE = 0.4;
/** A draft block that does not pay is tried again after so many windows: later after each miss. */
const PROBE_INTERVAL = { shortest: 12, longest: 192 };

/** What followed the longest recent repeat of `earlier` and `last`. */
export function continueRepeat(earlier: readonly number[], last: number): number[] {
  let [best, bestLength] = [-1, SHORTEST_REPEAT - 1];
  let at = earlier.length;
  for (let tried = 0; tried < MOST_REPEATS_TRIED && bestLength < LONGEST_REPEAT; tried++) {
    if (at === 0 || (at = earlier.lastIndexOf(last, at - 1)) < 0) break;
    let length = 1;
    while (length < LONGEST_REPEAT && earlier[at - length] === earlier.at(-length)) length++;
    if (length > bestLength) [best, bestLength] = [at, length];
  }
  const next = best < 0 ? [] : earlier.slice(best + 1, best + MAX_WINDOW);
  const picture = next.findIndex((token) => token < 0);
  return picture < 0 ? next : next.slice(0, picture);
}

/** A mean that favours recent samples. */
class Average {
  constructor(public value: number) {}

  add(sample: number): void {
    this.value += (sample - this.value) / 12;
  }
}

interface Proposal {
  readonly guesses: readonly number[];
  readonly offered: number;
  readonly acceptance: Average;
}

export class Speculator {
  readonly counters = { offered: 0, accepted: 0 };
  private readonly repeatAcceptance = new Average(0.5);
  private readonly draftAcceptance = new Average(0.7);
  /** In milliseconds, a window of one token; then, as fractions of that, what more costs. */
  private single?: Average;
  private readonly extraToken = new Average(0.3);
  private readonly draftStep = new Average(0.1);
  private sinceDraft = 0;
  private probeInterval = PROBE_INTERVAL.shortest;
  private proposal?: Proposal;

  constructor(
    private readonly windows: Windows,
    private readonly mode: "auto" | "on" | "off",
    private readonly hasDraftBlock: boolean,
  ) {}

  /** For a window without guesses. */
  proposeNothing(): void {
    this.proposal = undefined;
  }

  /** Guesses at what follows the one token of `next`, `room` at most. */
  async propose(next: Continuation, room: number): Promise<number[]> {
    const {
      earlier,
      tokens: [last],
    } = next;
    this.proposeNothing();
    if (this.mode === "off" || room === 0) return [];
    const repeat = continueRepeat(earlier, last).slice(0, room);
    const repeats = Math.min(repeat.length, this.worthwhile(this.repeatAcceptance, 0));
    const drafts = this.hasDraftBlock
      ? Math.min(room, MOST_DRAFTS, this.worthwhile(this.draftAcceptance, this.draftStep.value))
      : 0;
    const probing = this.hasDraftBlock && ++this.sinceDraft >= this.probeInterval;
    if (probing) this.probeInterval = Math.min(2 * this.probeInterval, PROBE_INTERVAL.longest);
    if (drafts > repeats || probing) {
      const guesses = await this.draft(next, Math.max(drafts, 1));
      const offered = Math.min(drafts, guesses.length);
      this.proposal = { guesses, offered, acceptance: this.draftAcceptance };
    } else {
      this.proposal = { guesses: repeat, offered: repeats, acceptance: this.repeatAcceptance };
    }
    this.counters.offered += this.proposal.offered;
    return this.proposal.guesses.slice(0, this.proposal.offered);
  }

  timeWindow(tokens: number, milliseconds: number): void {
    const estimate = milliseconds / (1 + (tokens - 1) * this.extraToken.value);
    const single = (this.single ??= new Average(estimate));
    // The cap keeps one slow window, such as the first of its size, from counting for much.
    if (tokens === 1) return single.add(Math.min(milliseconds, 2 * single.value));
    const extra = (milliseconds / single.value - 1) / (tokens - 1);
    this.extraToken.add(Math.min(Math.max(extra, 0.05), 1));
  }

  /** Hears the window's `index`th sampled token. Even a guess that was not offered is scored. */
  accepts(index: number, token: number): boolean {
    const { guesses = [], offered = 0, acceptance } = this.proposal ?? {};
    const right = guesses.at(index) === token;
    if (index < guesses.length) acceptance?.add(Number(right));
    if (right && acceptance === this.draftAcceptance) this.probeInterval = PROBE_INTERVAL.shortest;
    const accepted = right && index < offered;
    if (accepted) this.counters.accepted++;
    return accepted;
  }

  /**
   * How many guesses to offer. A guess pays if the chance that it and all before it are right
   * exceeds its cost, as a fraction of a plain window's time.
   */
  private worthwhile(acceptance: Average, guessCost: number): number {
    if (this.mode === "on") return MAX_WINDOW - 1;
    let count = 0;
    const cost = this.extraToken.value + guessCost;
    while (count < MAX_WINDOW - 1 && acceptance.value ** (count + 1) > cost) count++;
    return count;
  }

  private async draft(next: Continuation, most: number): Promise<number[]> {
    const guesses: number[] = [];
    this.sinceDraft = 0;
    while (guesses.length < most) {
      const started = performance.now();
      await this.windows.runDraft(next, guesses.at(-1) ?? next.tokens[0], guesses.length);
      const { best, confidence } = await this.bestGuess();
      const cost = (performance.now() - started) / (this.single?.value ?? Infinity);
      this.draftStep.add(Math.min(cost, 1));
      if (confidence < LEAST_CONFIDENCE && this.mode === "auto") {
        if (guesses.length === 0) this.draftAcceptance.add(0);
        break;
      }
      guesses.push(best);
    }
    return guesses;
  }

  /** Each bucket's best logit stands for its bucket, which is close enough for a confidence. */
  private async bestGuess(): Promise<{ best: number; confidence: number }> {
    const candidates = this.windows.candidates(0);
    const logits = candidates?.logits ?? (await this.windows.logits(0));
    const stride = candidates ? BUCKET_DEPTH : 1;
    let [top, total] = [0, 0];
    for (let i = 0; i < logits.length; i += stride) if (logits[i] > logits[top]) top = i;
    for (let i = 0; i < logits.length; i += stride) total += Math.exp(logits[i] - logits[top]);
    return { best: candidates?.ids[top] ?? top, confidence: 1 / total };
  }
}
