// Parsers for the values of flags, so that a mistake shows before a model is loaded.

import { InvalidArgumentError } from "commander";

type Parser<T> = (text: string) => T;

function parser(expected: string, accepts: (value: number) => boolean): Parser<number> {
  return (text) => {
    const value = text.trim() === "" ? NaN : Number(text);
    if (Number.isFinite(value) && accepts(value)) return value;
    throw new InvalidArgumentError(`Expected ${expected}.`);
  };
}

export const anyNumber = parser("a number", () => true);
export const positive = parser("a number above 0", (value) => value > 0);
export const notNegative = parser("a number, 0 or more", (value) => value >= 0);
export const fraction = parser("a number from 0 to 1", (value) => value >= 0 && value <= 1);
export const anyInteger = parser("a whole number", Number.isSafeInteger);

export function integer(least: number, most = Infinity): Parser<number> {
  const range = most === Infinity ? `, ${least} or more` : ` from ${least} to ${most}`;
  return parser(
    `a whole number${range}`,
    (value) => Number.isSafeInteger(value) && value >= least && value <= most,
  );
}

export function notEmpty(text: string): string {
  if (text.trim()) return text;
  throw new InvalidArgumentError("Expected some text.");
}

export function listOf<T>(item: Parser<T>): Parser<T[]> {
  return (text) => text.split(",").map(item);
}

/** For a flag that may be given several times. */
export function repeated(text: string, earlier: string[] = []): string[] {
  return [...earlier, text];
}
