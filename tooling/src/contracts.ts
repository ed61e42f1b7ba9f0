// `pnpm contracts`: writes what TypeScript knows of the engine's native code, from the built addon
// and the kernels' sources. A test fails while the file is out of date.

import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { addon, type FieldLayout } from "../../packages/engine/src/backend/addon.ts";

const ENGINE = join(import.meta.dirname, "../../packages/engine");
export const CONTRACTS_FILE = join(ENGINE, "src/ops/native.gen.ts");

const SCALARS: Record<string, string> = {
  pointer: "Pointer | null",
  int32: "number | boolean",
  int64: "number",
  float: "number",
};

function fieldLine({ name, type, length }: FieldLayout): string {
  const key = name.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase());
  const one = SCALARS[type] ?? `Structs["${type}"] | null`;
  return `    readonly ${key}: ${length > 0 ? `readonly (${one})[]` : one};`;
}

function kernelLines(): string[] {
  const folder = join(ENGINE, "native/cuda");
  const files = readdirSync(folder).filter((name) => name.endsWith(".cu"));
  return files.sort().flatMap((file) => {
    const kernels = readFileSync(join(folder, file), "utf8").matchAll(/^KERNEL\((\w+),\s+(\w+),/gm);
    return Array.from(
      kernels,
      ([, name, struct]) => `  "${file.slice(0, -3)}/${name}": "${struct}",`,
    );
  });
}

export function contracts(): string {
  const { constants, layouts } = addon();
  const capitals = (name: string) =>
    name
      .slice(1)
      .replace(/\B[A-Z]/g, "_$&")
      .toUpperCase();
  return [
    "// Written by `pnpm contracts` from native/, where each name is explained. Do not edit.",
    "",
    'import type { Pointer } from "./memory.ts";',
    "",
    ...Object.entries(constants).map(
      ([name, value]) => `export const ${capitals(name)} = ${value};`,
    ),
    "",
    "/** Null leaves a field, or a whole struct, zero. */",
    "export interface Structs {",
    ...Object.entries(layouts).flatMap(([name, { fields }]) => [
      `  ${name}: {`,
      ...fields.map(fieldLine),
      "  };",
    ]),
    "}",
    "",
    "/** Each kernel, by its file in native/cuda and its name, and the struct that it takes. */",
    "export const KERNELS = {",
    ...kernelLines(),
    "} as const;",
    "",
  ].join("\n");
}

if (import.meta.url === pathToFileURL(process.argv[1]).href)
  writeFileSync(CONTRACTS_FILE, contracts());
