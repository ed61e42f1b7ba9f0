// Figures and tables in Markdown.

import { mean } from "../../statistics.ts";

export const GIB = 2 ** 30;

export const whole = (value: number): string => Math.round(value).toLocaleString("en");
export const figure = (value: number): string =>
  value < 100 ? value.toFixed(value < 10 ? 2 : 1) : whole(value);
export const gib = (bytes: number): string => (bytes / GIB).toFixed(2);
export const percent = (share: number): string => `${(100 * share).toFixed(1)}%`;
export const verdict = (holds: boolean): string => (holds ? "yes" : "**no**");

/** The mean, and the range if there are several. */
export function spread(values: readonly number[]): string {
  if (values.length === 1) return figure(values[0]);
  return `${figure(mean(values))} (${figure(Math.min(...values))}–${figure(Math.max(...values))})`;
}

/** The first `textColumns` are aligned left, and the rest right. */
export function markdownTable(
  header: readonly string[],
  rows: readonly (readonly string[])[],
  textColumns = 1,
): string {
  const rule = header.map((_, column) => (column < textColumns ? "---" : "---:"));
  return [header, rule, ...rows].map((cells) => `| ${cells.join(" | ")} |`).join("\n");
}
