// Each package's api.md must list what its built declarations promise. `pnpm api` rewrites them.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { format, resolveConfig } from "prettier";
import ts from "typescript";
import { expect, test } from "vitest";
import { PACKAGES, ROOT } from "../src/ship/tarballs.ts";

/** Sorted and without comments, so that only a change of the promise shows. */
function declarations(path: string): string {
  const file = ts.createSourceFile(path, readFileSync(path, "utf8"), ts.ScriptTarget.Latest);
  const printer = ts.createPrinter({ removeComments: true });
  const statements = file.statements.map((node) => {
    const text = printer.printNode(ts.EmitHint.Unspecified, node, file);
    const name = /^(?:declare )?(?:abstract )?(?:class|const|function|interface|type) (\w+)/;
    const place = ts.isImportDeclaration(node) ? 0 : ts.isExportDeclaration(node) ? 1 : 2;
    return { text, key: `${place} ${name.exec(text)?.[1] ?? text}` };
  });
  statements.sort((a, b) => a.key.localeCompare(b.key, "en"));
  return statements.map(({ text }) => text).join("\n\n");
}

test.for(PACKAGES)("the API report of %s is current", async (name) => {
  const path = join(ROOT, "packages", name, "api.md");
  const report = [
    `# The API of @moraine/${name}`,
    "`pnpm api` writes this file from `dist/index.d.ts`, which has the comments too.",
    `\`\`\`ts\n${declarations(join(ROOT, "packages", name, "dist/index.d.ts"))}\n\`\`\``,
  ].join("\n\n");
  const options = { ...(await resolveConfig(path)), filepath: path };
  await expect(await format(report, options)).toMatchFileSnapshot(path);
});
