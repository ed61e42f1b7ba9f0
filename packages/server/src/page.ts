// Serves the page's static files, which lie one folder up from both the source and the build.

import { readFile } from "node:fs/promises";
import type { Hono } from "hono";
import { getMimeType } from "hono/utils/mime";

const FOLDER = new URL("../page/", import.meta.url);
const FILES = ["index.html", "style.css", "common.js", "chat.js", "dashboard.js"];
const POLICY = "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'";

export function routePage(app: Hono): void {
  for (const file of FILES) {
    app.get(file === "index.html" ? "/" : `/page/${file}`, async (c) =>
      c.body(await readFile(new URL(file, FOLDER), "utf8"), 200, {
        "content-type": getMimeType(file) ?? "text/plain",
        "content-security-policy": POLICY,
        "cache-control": "no-cache",
      }),
    );
  }
}
