// Imports go only down the layers, and only through a package's public entry. Inside the engine
// they go only down its floors.

import { readdirSync, readFileSync } from "node:fs";
import { dirname, join, relative, resolve, sep } from "node:path";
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

/** From the top. The folders and files of one floor may use each other. */
const ENGINE_FLOORS = [
  ["index.ts", "api.ts", "engine.ts", "load.ts", "load", "inspect"],
  ["chat"],
  ["scheduler"],
  ["reuse"],
  ["sampling"],
  ["runtime"],
  ["plan"],
  ["passes"],
  ["supply"],
  ["backend"],
  ["model"],
  ["ops"],
  ["text"],
  ["errors.ts", "memory-plan.ts", "options.ts", "pace.ts", "recent.ts", "sizes.ts"],
];

const ENGINE = join(PACKAGES, "engine/src");
const floorOf = (path: string) =>
  ENGINE_FLOORS.findIndex((floor) => floor.includes(relative(ENGINE, path).split(sep)[0]));

const importsOf = (file: string, source: string) =>
  Array.from(source.matchAll(/\b(?:from|import)\s*\(?\s*"(\.[^"]*)"/g), ([, specifier]) =>
    resolve(dirname(file), specifier),
  );
const upwardImports = (file: string, source: string) =>
  importsOf(file, source).filter((target) => floorOf(target) < floorOf(file));

const engineFiles = new Map(
  readdirSync(ENGINE, { recursive: true, encoding: "utf8" })
    .filter((file) => file.endsWith(".ts"))
    .map((file) => [join(ENGINE, file), readFileSync(join(ENGINE, file), "utf8")]),
);

test("inside the engine, everything has a floor, and imports go only down", () => {
  expect(readdirSync(ENGINE).sort()).toEqual(ENGINE_FLOORS.flat().sort());
  const offences = [...engineFiles].flatMap(([file, source]) =>
    upwardImports(file, source).map((target) => `${file} imports ${target}`),
  );
  expect(offences).toEqual([]);
  const planted = `import { makePlan } from "../plan/planner.ts"; import "../ops/ops.ts";`;
  expect(upwardImports(join(ENGINE, "backend/cpu.ts"), planted)).toEqual([
    join(ENGINE, "plan/planner.ts"),
  ]);
});

test("no files of the engine load each other in a circle", () => {
  const loadedBy = (file: string, source: string) =>
    importsOf(file, source.replaceAll(/\b(?:import|export) type [^;]*;/g, ""));
  const waiting = new Map([...engineFiles].map(([file, source]) => [file, loadedBy(file, source)]));
  // Taking away the files that import nothing of the rest leaves only the circles.
  for (let before = Infinity; waiting.size < before;) {
    before = waiting.size;
    for (const [file, imports] of waiting) {
      if (!imports.some((target) => waiting.has(target))) waiting.delete(file);
    }
  }
  expect([...waiting.keys()]).toEqual([]);
});
