// The grammars of JSON strings and numbers, within a schema's bounds.

import type { JsonSchema } from "../conversation.ts";
import { byteIn, character, choice, literal, optional, repeat, sequence } from "./rules.ts";
import type { Rule, State } from "./rules.ts";

const continuation = byteIn(0x80, 0xbf);
const stringCharacter = choice([
  character(/[ !#-[\]-~]/),
  sequence("\\", character(/["\\/bfnrt]/)),
  sequence("\\u", repeat(character(/[\da-f]/i), 4, 4)),
  sequence(byteIn(0xc2, 0xdf), continuation),
  sequence(byteIn(0xe0, 0xef), continuation, continuation),
  sequence(byteIn(0xf0, 0xf4), continuation, continuation, continuation),
]);

export function bound(schema: JsonSchema, keyword: string, fallback: number): number {
  const value = schema[keyword];
  return typeof value === "number" ? value : fallback;
}

/** Undefined if no string fits. */
export function stringRule(schema: JsonSchema): Rule | undefined {
  const [least, most] = [bound(schema, "minLength", 0), bound(schema, "maxLength", Infinity)];
  return least <= most ? sequence('"', repeat(stringCharacter, least, most), '"') : undefined;
}

const digits = (least: number, most: number) => repeat(character(/\d/), least, most);
const anyNumber = sequence(
  optional(literal("-")),
  choice([literal("0"), sequence(character(/[1-9]/), digits(0, 20))]),
  optional(sequence(".", digits(1, 20))),
  optional(sequence(character(/e/i), optional(character(/[+-]/)), digits(1, 2))),
);

/** A bounded number is written without an exponent, so each prefix stands for known intervals. */
const DECIMALS = 9;
const LARGEST = 2 ** 63;

/** Undefined if no number fits. */
export function numberRule(schema: JsonSchema, integer: boolean): Rule | undefined {
  const limits = ["minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum"];
  if (!integer && !limits.some((keyword) => keyword in schema)) return anyNumber;

  const decimals = integer ? 0 : DECIMALS;
  const low = scaledLimit(schema, "minimum", "exclusiveMinimum", 1, decimals);
  const high = scaledLimit(schema, "maximum", "exclusiveMaximum", -1, decimals);
  if (low > high) return undefined;
  const signs = [];
  if (high >= 0n) signs.push(magnitude(low, high, decimals));
  if (low < 0n) signs.push(sequence("-", magnitude(high < 0n ? -high : 1n, -low, decimals)));
  return choice(signs);
}

/** The outermost value that fits, times 10^decimals. `inward` is 1 for a lower limit. */
function scaledLimit(
  schema: JsonSchema,
  inclusiveKeyword: string,
  exclusiveKeyword: string,
  inward: 1 | -1,
  decimals: number,
): bigint {
  const inclusive = inward * bound(schema, inclusiveKeyword, -inward * Infinity);
  const exclusive = inward * bound(schema, exclusiveKeyword, -inward * Infinity);
  const limit = Math.min(Math.max(inclusive, exclusive, -LARGEST), LARGEST);
  const text = limit.toFixed(decimals);
  const outside = Number(text) < inclusive || Number(text) <= exclusive;
  return BigInt(inward) * (BigInt(text.replace(".", "")) + (outside ? 1n : 0n));
}

/** Unsigned numbers from `low` to `high`, both times 10^decimals. */
function magnitude(low: bigint, high: bigint, decimals: number): Rule {
  const shape = /^(0|[1-9]\d*)(?:\.(\d*))?$/;
  return (then) => {
    const next = (text: string): State => [(byte) => after(text + String.fromCharCode(byte))];
    const after = (text: string): State => {
      const [, whole, fraction] = shape.exec(text) ?? [];
      if (!whole || (fraction !== undefined && Math.max(fraction.length, 1) > decimals)) return [];
      const step = 10n ** BigInt(decimals - (fraction?.length ?? 0));
      const value = BigInt(whole + (fraction ?? "")) * step;
      const canGrow = fraction === undefined && whole !== "0";

      let reachable = value <= high && value + step > low;
      for (let scale = 10n; canGrow && value * scale <= high; scale *= 10n) {
        reachable ||= (value + step) * scale > low;
      }
      if (!reachable) return [];
      return value >= low && fraction !== "" ? [...next(text), ...then()] : next(text);
    };
    return next("");
  };
}
