// Numbers, tables and plans, as people read them.

import type { MemoryPlan } from "@moraine/engine";

export function formatCount(count: number): string {
  return Math.round(count).toLocaleString("en-US");
}

export function formatRate(perSecond: number): string {
  return perSecond < 1000 ? perSecond.toFixed(1) : formatCount(perSecond);
}

export function formatBytes(bytes: number): string {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  return `${(bytes / 1024 ** power).toFixed(power > 0 ? 2 : 0)} ${units[power]}`;
}

/** `alignment` has an "l" or an "r" for each column. */
export function formatTable(rows: readonly (readonly string[])[], alignment: string): string {
  const widths = Array.from(alignment, (_, column) =>
    rows.reduce((width, row) => Math.max(width, row[column]?.length ?? 0), 0),
  );
  const pad = (cell: string, column: number) =>
    alignment[column] === "r" ? cell.padStart(widths[column]) : cell.padEnd(widths[column]);
  return rows.map((row) => row.map(pad).join("  ").trimEnd()).join("\n");
}

/** A plan in one line. */
export function describePlan(plan: MemoryPlan): string {
  const { device, contextLength, experts, slots, expertMode } = plan;
  const placement =
    expertMode === "file"
      ? `${formatCount(experts)} experts read from the file`
      : `${formatCount(slots)} slots for ${formatCount(experts)} experts, ${expertMode} mode`;
  const parts = [device.toUpperCase(), `context ${formatCount(contextLength)}`];
  return [...parts, ...(experts > 0 ? [placement] : [])].join(", ");
}
