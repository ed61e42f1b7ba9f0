// The table and the chart of the comparison with llama.cpp.

import { mean } from "../../statistics.ts";
import * as format from "../harness/format.ts";
import { CELLS, type Cell } from "./cells.ts";

/** One engine in one cell. */
export interface Entry {
  cell: string;
  engine: "moraine" | "peer";
  /** When the command started. Figures of different runs may be from different machines. */
  run: string;
  model: string;
  settings: string;
  values: number[];
  hitRate?: number;
  vramBytes?: number;
}

interface Row {
  cell: Cell;
  ours?: Entry;
  theirs?: Entry;
  /** How many times better Moraine is. */
  ratio?: number;
}

function rowsOf(entries: readonly Entry[]): Row[] {
  return Object.entries(CELLS).flatMap(([name, cell]): Row[] => {
    const [ours, theirs] = ["moraine", "peer"].map((engine) =>
      entries.find((entry) => entry.cell === name && entry.engine === engine),
    );
    if (!ours || !theirs) return ours || theirs ? [{ cell, ours, theirs }] : [];
    const ratio = mean(ours.values) / mean(theirs.values);
    return [{ cell, ours, theirs, ratio: cell.metric === "start" ? 1 / ratio : ratio }];
  });
}

const isMixed = ({ ours, theirs }: Row): boolean => !!ours && !!theirs && ours.run !== theirs.run;
const ratioText = (row: Row): string =>
  row.ratio === undefined ? "" : `${row.ratio.toFixed(2)}×${isMixed(row) ? " †" : ""}`;

const footnotes = (rows: readonly Row[]): string[] =>
  rows.some(isMixed) ? ["† The two engines were measured in different runs."] : [];

function tableRow(row: Row): string[] {
  const { cell, ratio } = row;
  const both = (text: (entry: Entry) => string | 0 | undefined): string[] =>
    [row.ours, row.theirs].map((entry) => (entry && text(entry)) || "–");
  const over = (bytes: number) =>
    bytes > (cell.vramGib ?? Infinity) * format.GIB ? " (over)" : "";
  return [
    cell.label,
    ...both(({ values }) => format.spread(values) + (cell.metric === "start" ? " s" : "")),
    ratioText(row),
    `${cell.target}×`,
    ratio === undefined ? "" : format.verdict(ratio >= cell.target),
    both(({ hitRate }) => hitRate && format.percent(hitRate)).join(" / "),
    both(({ vramBytes }) => vramBytes && format.gib(vramBytes) + over(vramBytes)).join(" / "),
  ];
}

export function formatTable(entries: readonly Entry[]): string[] {
  const rows = rowsOf(entries);
  const header = ["Case", "Moraine", "llama.cpp", "Ratio", "Target", "Holds", "Hits", "VRAM, GiB"];
  return [
    format.markdownTable(header, rows.map(tableRow)),
    "Rates are tokens a second: the mean and the range. Pairs are Moraine / llama.cpp.",
    ...footnotes(rows),
  ];
}

const CHART = { width: 720, barsAt: 290, longestBar: 300, rowHeight: 38, top: 38 };
const COLOURS = { ours: "#1f6feb", theirs: "#afb8c1" };

/** Each cell's speed as a multiple of the peer's. */
export function drawChart(entries: readonly Entry[]): string {
  const rows = rowsOf(entries).filter(({ ratio }) => ratio !== undefined);
  if (rows.length === 0) throw new Error("a chart needs a cell in which both engines have run");
  const { width, barsAt, longestBar, rowHeight, top } = CHART;
  const scale = longestBar / Math.max(1, ...rows.map(({ ratio }) => ratio!));
  const bar = (x: number, y: number, length: number, colour: string, label: string): string =>
    `<rect x="${x}" y="${y}" width="${length}" height="13" fill="${colour}"/>` +
    `<text x="${x + length + 6}" y="${y + 11}">${label}</text>`;

  const shapes = rows.flatMap((row, index) => {
    const y = top + index * rowHeight;
    const [ours, theirs] = [row.ours!, row.theirs!].map(
      ({ values }) => format.figure(mean(values)) + (row.cell.metric === "start" ? " s" : ""),
    );
    return [
      `<text x="${barsAt - 10}" y="${y + 18}" text-anchor="end">${row.cell.label}</text>`,
      bar(barsAt, y, Math.round(scale * row.ratio!), COLOURS.ours, `${ours} (${ratioText(row)})`),
      bar(barsAt, y + 15, Math.round(scale), COLOURS.theirs, theirs),
    ];
  });
  const bottom = top + rows.length * rowHeight;
  const notes = footnotes(rows).map(
    (note) => `<text x="${barsAt}" y="${bottom + 12}">${note}</text>`,
  );
  const height = bottom + 22 * notes.length;
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" viewBox="0 0 ${width} ${height}" font-family="sans-serif" font-size="12">`,
    "<title>Moraine's speed as a multiple of llama.cpp's</title>",
    `<rect width="${width}" height="${height}" fill="#fff"/>`,
    `<text x="${barsAt - 10}" y="21" text-anchor="end">Relative speed; figures in tokens/s</text>`,
    bar(barsAt, 10, 13, COLOURS.ours, "Moraine"),
    bar(barsAt + 90, 10, 13, COLOURS.theirs, "llama.cpp"),
    ...shapes,
    ...notes,
    "</svg>\n",
  ].join("\n");
}
