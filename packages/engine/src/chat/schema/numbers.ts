// The grammars of numbers within bounds. A bounded number is written without an exponent, so its
// digits can be compared with the bounds' one by one.

import { choice, EMPTY, type Rules } from "../grammar/ebnf.ts";

/** Both are included, and either may be infinite. */
export interface Bounds {
  low: number;
  high: number;
}

const DECIMALS = 17;
/** Where an open side ends. `toFixed` writes exponents from here on. */
const LARGE = 1e21;
const DIGIT = "[0-9]";

/** The nearest double above, which turns an exclusive bound into an inclusive one. */
export function justAbove(value: number): number {
  const bits = new BigInt64Array(Float64Array.of(value || 0).buffer);
  bits[0] += value < 0 ? -1n : 1n;
  return new Float64Array(bits.buffer)[0];
}

/** Undefined if no number fits. */
export function numberRule(rules: Rules, bounds: Bounds, integer: boolean): string | undefined {
  if (!integer && bounds.low === -Infinity && bounds.high === Infinity) {
    const digits = (least: number, most: number) => rules.repeat(DIGIT, least, most);
    return `"-"? ("0" | [1-9] ${digits(0, 20)}) ("." ${digits(1, 20)})? ([eE] [+-]? ${digits(1, 2)})?`;
  }
  const decimals = integer ? 0 : DECIMALS;
  const low = scaledCeiling(Math.max(bounds.low, Math.min(bounds.high, -LARGE)), decimals);
  const high = -scaledCeiling(-Math.min(bounds.high, Math.max(bounds.low, LARGE)), decimals);
  if (low > high) return undefined;
  const signs = [];
  if (high >= 0n) signs.push(magnitude(rules, low < 0n ? 0n : low, high, decimals));
  if (low < 0n) signs.push(`"-" ${magnitude(rules, high < 0n ? -high : 1n, -low, decimals)}`);
  return choice(signs);
}

/** The least number with these decimals that reads as `limit` or more, times 10^decimals. */
function scaledCeiling(limit: number, decimals: number): bigint {
  if (Number.isInteger(limit)) return BigInt(limit) * 10n ** BigInt(decimals);
  // The shortest spelling keeps 0.1 within a minimum of 0.1, whose double is a little more.
  const shortest = String(limit).includes("e") ? limit.toFixed(decimals) : String(limit);
  const [whole, fraction = ""] = shortest.split(".");
  const kept = fraction.padEnd(decimals, "0").slice(0, decimals);
  return BigInt(whole + kept) + (Number(`${whole}.${kept}`) < limit ? 1n : 0n);
}

/** Unsigned numbers from `low` to `high`, both times 10^decimals. */
function magnitude(rules: Rules, low: bigint, high: bigint, decimals: number): string {
  const [from, to] = [low, high].map((limit) => String(limit).padStart(decimals + 1, "0"));
  if (from.length === to.length) return between(rules, from, to, decimals);
  const [fewest, most] = [from.length - decimals, to.length - decimals - 2];
  return choice([
    between(rules, from, "9".repeat(from.length), decimals),
    ...(fewest <= most
      ? [`[1-9] ${rules.repeat(DIGIT, fewest, most)} ${fraction(rules, decimals)}`]
      : []),
    between(rules, "1".padEnd(to.length, "0"), to, decimals),
  ]);
}

function fraction(rules: Rules, decimals: number): string {
  return decimals > 0 ? `("." ${rules.repeat(DIGIT, 1, decimals)})?` : EMPTY;
}

/** The same, for limits with equally many digits. A side no longer binds once a digit leaves it. */
function between(rules: Rules, from: string, to: string, decimals: number): string {
  const point = from.length - decimals;
  const after = (at: number, onLow: boolean, onHigh: boolean): string => {
    onLow &&= /[^0]/.test(from.slice(at));
    onHigh &&= /[^9]/.test(to.slice(at));
    if (!onLow && !onHigh) {
      if (at > point) return rules.repeat(DIGIT, 0, from.length - at);
      return `${rules.repeat(DIGIT, point - at, point - at)} ${fraction(rules, decimals)}`;
    }
    const [least, most] = [onLow ? Number(from[at]) : 0, onHigh ? Number(to[at]) : 9];
    const [first, last] = [least + Number(onLow), most - Number(onHigh)];
    const edges = new Set([...(onLow ? [least] : []), ...(onHigh ? [most] : [])]);
    const ways = Array.from(
      edges,
      (digit) => `"${digit}" ${after(at + 1, onLow && digit === least, onHigh && digit === most)}`,
    );
    if (first <= last) ways.push(`[${first}-${last}] ${after(at + 1, false, false)}`);
    const digits = at === point ? `"." ${choice(ways)}` : choice(ways);
    return rules.add(at >= point && !onLow ? `${digits} | ${EMPTY}` : digits);
  };
  return after(0, true, true);
}
