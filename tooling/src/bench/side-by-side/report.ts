// The table and the chart of the comparison with llama.cpp.

import { mean } from "../../statistics.ts";
import * as format from "../harness/format.ts";
import { PROFILES } from "../harness/profiles.ts";
import { CELLS, type Cell } from "./cells.ts";

/** One engine in one cell. */
export interface Entry {
  profile: string;
  cell: string;
  engine: "moraine" | "peer";
  /** When the command started. Figures of different runs may be from different machines. */
  run: string;
  model: string;
  settings: string;
  values: number[];
  vramBytes?: number;
}

interface Row {
  machine: string;
  cell: Cell;
  ours?: Entry;
  theirs?: Entry;
  /** How many times better Moraine is. */
  ratio?: number;
}

function rowsOf(entries: readonly Entry[]): Row[] {
  return Object.entries(PROFILES).flatMap(([profile, { label: machine }]) =>
    Object.entries(CELLS).flatMap(([name, cell]): Row[] => {
      const own = entries.filter((entry) => entry.profile === profile && entry.cell === name);
      const [ours, theirs] = ["moraine", "peer"].map((by) =>
        own.find(({ engine }) => engine === by),
      );
      if (!ours || !theirs) return own.length > 0 ? [{ machine, cell, ours, theirs }] : [];
      const ratio = mean(ours.values) / mean(theirs.values);
      return [{ machine, cell, ours, theirs, ratio: cell.inSeconds ? 1 / ratio : ratio }];
    }),
  );
}

const isMixed = ({ ours, theirs }: Row): boolean => !!ours && !!theirs && ours.run !== theirs.run;
const ratioText = (row: Row): string =>
  row.ratio === undefined ? "" : `${row.ratio.toFixed(2)}×${isMixed(row) ? " †" : ""}`;

const footnotes = (rows: readonly Row[]): string[] =>
  rows.some(isMixed) ? ["† The two engines were measured in different runs."] : [];

function tableRow(row: Row): string[] {
  const { cell, machine } = row;
  const both = (text: (entry: Entry) => string | 0 | undefined): string[] =>
    [row.ours, row.theirs].map((entry) => (entry && text(entry)) || "–");
  const over = (bytes: number) =>
    bytes > (cell.vramGib ?? Infinity) * format.GIB ? " (over)" : "";
  return [
    machine,
    cell.label,
    ...both(({ values }) => format.spread(values) + (cell.inSeconds ? " s" : "")),
    ratioText(row),
    both(({ vramBytes }) => vramBytes && format.gib(vramBytes) + over(vramBytes)).join(" / "),
  ];
}

export function formatTable(entries: readonly Entry[]): string[] {
  const rows = rowsOf(entries);
  const header = ["Profile", "Case", "Moraine", "llama.cpp", "Ratio", "VRAM, GiB"];
  return [
    format.markdownTable(header, rows.map(tableRow), 2),
    "Rates are tokens a second: the mean and the range. Pairs are Moraine / llama.cpp.",
    ...footnotes(rows),
  ];
}

const CHART = { width: 770, barsAt: 340, longestBar: 300, rowHeight: 38, top: 38 };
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
      ({ values }) => format.figure(mean(values)) + (row.cell.inSeconds ? " s" : ""),
    );
    return [
      `<text x="${barsAt - 10}" y="${y + 18}" text-anchor="end">${row.machine}: ${row.cell.label}</text>`,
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
