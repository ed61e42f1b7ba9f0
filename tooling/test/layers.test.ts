// Imports go only down the layers, and only through a package's public entry.

import { readdirSync, readFileSync } from "node:fs";
import { dirname, join, relative, resolve } from "node:path";
import { expect, test } from "vitest";

const PACKAGES = resolve(import.meta.dirname, "../../packages");

const MAY_IMPORT: Record<string, string[]> = {
  gguf: [],
  "cuda-runtime": [],
  "expert-cache": ["cuda-runtime"],
  "hyper-connection": ["gguf", "cuda-runtime"],
  engine: ["gguf", "cuda-runtime", "expert-cache", "hyper-connection"],
  server: ["engine", "gguf"],
};

function forbiddenImports(name: string, file: string, source: string): string[] {
  const imports = source.matchAll(/\b(?:from|import)\s*\(?\s*"((?:@moraine\/|\.)[^"]*)"/g);
  return Array.from(imports, ([, specifier]) => specifier).filter((specifier) =>
    specifier.startsWith(".")
      ? relative(join(PACKAGES, name), resolve(dirname(file), specifier)).startsWith("..")
      : !MAY_IMPORT[name].includes(specifier.slice("@moraine/".length)),
  );
}

test("every package has its place", () => {
  expect(readdirSync(PACKAGES).sort()).toEqual(Object.keys(MAY_IMPORT).sort());
});

test.for(Object.keys(MAY_IMPORT))("%s imports only what is below it", (name) => {
  const src = join(PACKAGES, name, "src");
  const offences = readdirSync(src, { recursive: true, encoding: "utf8" })
    .filter((file) => file.endsWith(".ts"))
    .flatMap((file) =>
      forbiddenImports(name, join(src, file), readFileSync(join(src, file), "utf8")).map(
        (specifier) => `${file} imports ${specifier}`,
      ),
    );
  expect(offences).toEqual([]);

  const manifest = JSON.parse(readFileSync(join(PACKAGES, name, "package.json"), "utf8"));
  const ours = Object.keys(manifest.dependencies ?? {}).filter((id) => id.startsWith("@moraine/"));
  expect(MAY_IMPORT[name].map((lower) => `@moraine/${lower}`)).toEqual(
    expect.arrayContaining(ours),
  );
});

test("an import that goes up, or around a package's entry, is caught", () => {
  const source = `
    import type { Device } from "@moraine/cuda-runtime";
    import { load } from "@moraine/engine";
    export * from "../../gguf/src/open.ts";
    await import("@moraine/cuda-runtime/src/native.ts");
    import "./policy.ts";`;
  expect(forbiddenImports("expert-cache", join(PACKAGES, "expert-cache/src/a.ts"), source)).toEqual(
    ["@moraine/engine", "../../gguf/src/open.ts", "@moraine/cuda-runtime/src/native.ts"],
  );
});
