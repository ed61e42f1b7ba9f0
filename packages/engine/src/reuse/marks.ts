// Where a recurrent model saves checkpoints: at the places where a later prompt is likely to part
// from this one, as many as reading this one can afford.

export interface Mark {
  readonly length: number;
  /** The tokens that it stands for. */
  readonly weight: number;
  /** A guess gives way to whatever is worth more, and is not written to disk. */
  readonly isGuess: boolean;
}

export interface Reading {
  /** The positions at which messages start; the last is the reply's. */
  readonly boundaries: readonly number[];
  /** What is to be read. */
  readonly start: number;
  readonly end: number;
  /** Where the prompt parts from the closest one that is known. */
  readonly shared: number;
  /** The lengths that have a checkpoint. */
  readonly saved: readonly number[];
  /** So many tokens take about as long to read as a checkpoint takes to make. */
  readonly grain: number;
}

/** Reading this many tokens again is always cheaper than a checkpoint. */
const NOT_WORTH_SAVING = 8;
/** Text that is typed on can change so many tokens before it. */
const RETOKENIZED = 4;
/** A question after a document, or the time of day after instructions, is about this long. */
const SHORTEST_TAIL = 32;
const INTERVALS = 8;

export const grainOf = (checkpointBytes: number): number =>
  Math.max(NOT_WORTH_SAVING, Math.ceil(checkpointBytes / 2 ** 19));

/** The most important first. */
export function chooseMarks(reading: Reading): Mark[] {
  const { boundaries, start, end, shared, saved, grain } = reading;
  const reply = Math.min(boundaries.at(-1) ?? end, end);
  const marks: Mark[] = [];
  const taken = [0, ...saved.filter((length) => length >= start - grain)];
  const add = (length: number | undefined, spacing: number, weight: number, isGuess = false) => {
    if (length === undefined || length < start || length > end) return false;
    if (taken.some((other) => other <= length && length - other <= spacing)) return false;
    taken.push(length);
    marks.push({ length, weight, isGuess });
    return true;
  };

  add(reply, 0, end); // for the next turn, and for a reply that is generated again
  add(end, grain + SHORTEST_TAIL, end); // the same, where the prompt holds the reply's start
  add(boundaries[1], NOT_WORTH_SAVING, boundaries[1]); // after the system text and tools
  add(boundaries.at(-2), NOT_WORTH_SAVING, end / 2); // before the last message, which may be edited
  const parting = Math.max(boundaries.findLast((at) => at <= shared) ?? 0, shared - RETOKENIZED);
  if (shared < end) add(parting, Math.max(NOT_WORTH_SAVING, grain / 8), parting);

  let allowed = Math.ceil((end - start - grain) / (INTERVALS * grain));
  for (const { length, weight } of guesses(reading, reply)) {
    if (allowed > 0 && add(length, SHORTEST_TAIL / 2, weight, true)) allowed--;
  }
  return marks;
}

/** Ever further from the ends of the last and the first message, then at even intervals. */
function guesses({ boundaries, start, end, grain }: Reading, reply: number) {
  const messages = [{ from: boundaries.at(-2) ?? 0, to: reply }];
  if (boundaries.length > 2) messages.push({ from: 0, to: boundaries[1] });
  const found: { length: number; weight: number }[] = [];
  for (let tail = SHORTEST_TAIL; tail < end; tail *= 4) {
    for (const { from, to } of messages) {
      if (4 * tail <= to - from) found.push({ length: to - tail, weight: (to - from) / 4 });
    }
  }
  const interval = Math.max(INTERVALS * grain, Math.ceil((end - start) / INTERVALS));
  for (let length = start + interval; length < end - interval / 2; length += interval) {
    found.push({ length, weight: interval / 4 });
  }
  return found;
}
