// What the server answers before it has a model: the page, the load's progress, and otherwise 503.

import { Hono } from "hono";
import { refuseForeignPages, requireKey } from "../http/access.ts";
import { ApiError } from "../http/api-error.ts";
import type { AppOptions } from "../options.ts";
import { routePage } from "../page.ts";
import { errorResponse } from "../protocols/dialect.ts";

export interface LoadProgress {
  readonly phase: "checking" | "downloading" | "loading";
  /** Bytes of this phase, or of one file in it. */
  readonly done: number;
  readonly total: number;
}

interface LoadingApp {
  readonly fetch: (request: Request) => Promise<Response>;
  readonly report: (progress: LoadProgress) => void;
}

export function createLoadingApp(options: AppOptions): LoadingApp {
  let progress: LoadProgress = { phase: "loading", done: 0, total: 0 };
  const app = new Hono({ strict: false });
  if (!options.apiKey) app.use(refuseForeignPages(options));
  routePage(app);
  if (options.apiKey) app.use("/status", requireKey(options.apiKey));
  app.get("/status", (c) => c.json({ state: "starting", progress }));
  app.all("*", () => {
    throw new ApiError("unavailable", "the model is loading");
  });
  app.onError((error, { req }) => errorResponse(req.raw, ApiError.from(error)));
  return { fetch: async (request) => app.fetch(request), report: (now) => (progress = now) };
}
