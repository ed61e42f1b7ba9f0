// Serves the page's static files, which lie one folder up from both the source and the build, and
// the two libraries that it imports.

import { readdirSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import type { Hono } from "hono";
import { getMimeType } from "hono/utils/mime";

const FOLDER = fileURLToPath(new URL("../page/", import.meta.url));
const LIBRARIES = {
  "markdown-it.js": ["markdown-it", "dist/browser/markdown-it.esm.min.mjs"],
  "highlight.js": ["@highlightjs/cdn-assets", "es/highlight.min.js"],
};
const POLICY = "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'";

export function routePage(app: Hono): void {
  const route = (name: string, locate: () => string) =>
    app.get(name === "index.html" ? "/" : `/page/${name}`, async (c) =>
      c.body(await readFile(locate(), "utf8"), 200, {
        "content-type": getMimeType(name) ?? "text/plain",
        "content-security-policy": POLICY,
        "cache-control": "no-cache",
      }),
    );
  for (const name of readdirSync(FOLDER)) route(name, () => join(FOLDER, name));
  for (const [name, [library, path]] of Object.entries(LIBRARIES)) {
    route(name, () => {
      const manifest = createRequire(import.meta.url).resolve(`${library}/package.json`);
      return join(dirname(manifest), path);
    });
  }
}
