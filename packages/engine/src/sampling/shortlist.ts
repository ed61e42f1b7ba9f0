// The best tokens that a mask allows, found while asking it about as few as possible.

export interface Shortlist {
  readonly scores: Float32Array;
  /** Without them, a score's index is its token. */
  readonly ids?: Int32Array;
  /** How many are wanted. */
  readonly count: number;
  /** How far below the best allowed score one may lie. */
  readonly reach: number;
}

/** Indexes into the scores, best first. Of equal scores, the lower token is the better. */
export function bestAllowed(list: Shortlist, allows: (token: number) => boolean): number[] {
  const { scores, ids, count, reach } = list;
  const tokenAt = (index: number) => (ids ? ids[index] : index);
  const beats = (a: number, b: number) =>
    scores[a] > scores[b] || (scores[a] === scores[b] && tokenAt(a) < tokenAt(b));

  const best: number[] = [];
  let bar = -Number.MAX_VALUE;
  for (let i = 0; i < scores.length; i++) {
    if (!(scores[i] >= bar)) continue;
    if ((best.length === count && !beats(i, best[count - 1])) || !allows(tokenAt(i))) continue;
    let place = Math.min(best.length, count - 1);
    for (; place > 0 && beats(i, best[place - 1]); place--) best[place] = best[place - 1];
    best[place] = i;
    bar = Math.max(scores[best[0]] - reach, best.length === count ? scores[best[count - 1]] : bar);
  }
  return best;
}
