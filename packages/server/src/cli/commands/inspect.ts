// `moraine inspect`: a model file's metadata and tensors.

import { type GgufModel, type MetadataValue, openGguf, type TensorInfo } from "@moraine/gguf";
import { Command } from "commander";
import { formatBytes, formatCount, formatTable } from "../format.ts";
import { MODEL_HELP } from "../loading.ts";
import { folderFlag, modelPaths } from "../models.ts";
import type { Terminal } from "../terminal.ts";

const SHOWN_ITEMS = 8;
const SHOWN_CHARACTERS = 60;

export function inspectCommand(terminal: Terminal): Command {
  return new Command("inspect")
    .description("list a model's metadata and tensors")
    .argument("[model]", MODEL_HELP)
    .option("--json", "print all of it as JSON, with nothing shortened")
    .addOption(folderFlag())
    .action(async (given: string | undefined, flags: { json?: boolean }) => {
      const model = await openGguf((await modelPaths(terminal, given, flags)).path);
      await model.close();
      const metadata = Object.fromEntries(model.metadata);
      const tensors = [...model.tensors.values()];
      if (flags.json) terminal.printJson({ files: model.files, metadata, tensors });
      else terminal.print(formatModel(model, tensors));
    });
}

function formatModel({ files, metadata }: GgufModel, tensors: readonly TensorInfo[]): string {
  const entries = [...metadata].map(([key, value]) => [printable(key), formatValue(value)]);
  const rows = tensors.map(({ name, type, shape, bytes }) => [
    printable(name),
    type,
    shape.join(" × "),
    formatBytes(bytes),
  ]);
  const types = [...new Set(tensors.map((tensor) => tensor.type))].sort();
  const totals = [
    ...types.map((type) =>
      totalRow(
        type,
        tensors.filter((tensor) => tensor.type === type),
      ),
    ),
    totalRow("all", tensors),
  ];
  const tables = [
    formatTable(entries, "ll"),
    formatTable(rows, "lllr"),
    formatTable(totals, "lrrr"),
  ];
  return [files.join("\n"), ...tables].filter(Boolean).join("\n\n");
}

function totalRow(label: string, tensors: readonly TensorInfo[]): string[] {
  const weights = tensors.reduce((sum, { shape }) => sum + shape.reduce((a, b) => a * b, 1), 0);
  const bytes = tensors.reduce((sum, tensor) => sum + tensor.bytes, 0);
  return [
    label,
    `${formatCount(tensors.length)} tensors`,
    `${formatCount(weights)} weights`,
    formatBytes(bytes),
  ];
}

function formatValue(value: MetadataValue): string {
  if (typeof value === "string") {
    return `"${printable(value.slice(0, SHOWN_CHARACTERS))}"${value.length > SHOWN_CHARACTERS ? "…" : ""}`;
  }
  if (typeof value === "object") {
    const rest = value.length > SHOWN_ITEMS ? `, … ${formatCount(value.length)} in all` : "";
    return `[${value.slice(0, SHOWN_ITEMS).map(formatValue).join(", ")}${rest}]`;
  }
  // Most fractions are stored as F32, whose further digits are noise.
  const isFraction = typeof value === "number" && !Number.isInteger(value);
  return String(isFraction ? Number(value.toPrecision(7)) : value);
}

/** A file's strings must not reach the terminal as control codes. */
function printable(text: string): string {
  return JSON.stringify(text).slice(1, -1);
}
