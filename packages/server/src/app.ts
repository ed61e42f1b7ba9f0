// The routes, and the order of the checks before them. It owns no socket: see serve.ts.

import type { Engine } from "@moraine/engine";
import { Hono } from "hono";
import { cors } from "hono/cors";
import { refuseForeignPages, requireKey } from "./http/access.ts";
import { Answerer } from "./http/answerer.ts";
import { ApiError, clientClosed } from "./http/api-error.ts";
import { readJson } from "./http/body.ts";
import { Queue } from "./http/queue.ts";
import { registerMetrics } from "./monitor/metrics.ts";
import { Monitor } from "./monitor/monitor.ts";
import { statusOf } from "./monitor/status.ts";
import { checkOptions, DEFAULTS, type AppOptions } from "./options.ts";
import { routePage } from "./page.ts";
import { chat } from "./protocols/chat.ts";
import { completions } from "./protocols/completions.ts";
import { describeModel, errorResponse, listModels } from "./protocols/dialect.ts";
import { requestedModel } from "./protocols/fields.ts";
import * as llamaCpp from "./protocols/llama-cpp.ts";
import { messages } from "./protocols/messages/index.ts";
import { readMessagesRequest } from "./protocols/messages/request.ts";
import { responses } from "./protocols/responses/index.ts";

const PROTOCOLS = {
  "/v1/chat/completions": chat,
  "/v1/completions": completions,
  "/v1/messages": messages,
  "/v1/responses": responses,
  "/infill": llamaCpp.infill,
};

/** These never wait for the model's turn. */
const QUERIES: Record<string, Query> = {
  "/v1/messages/count_tokens": async (engine, body, signal) => ({
    input_tokens: await engine.countTokens(readMessagesRequest(body).request, signal),
  }),
  "/tokenize": llamaCpp.tokenize,
  "/detokenize": llamaCpp.detokenize,
  "/apply-template": llamaCpp.applyTemplate,
};

type Query = (engine: Engine, body: unknown, signal: AbortSignal) => object | Promise<object>;

/** Clients differ in whether their base address holds the /v1. */
const pathsOf = (route: string): string[] => [...new Set([route, route.replace(/^\/v1/, "")])];

export interface App {
  /** A handler for anything that speaks `Request` and `Response`. */
  readonly fetch: (request: Request) => Promise<Response>;
  /** Resolves if the device fails. No request succeeds after that. */
  readonly failed: Promise<Error>;
  /** Refuses new requests and waits for the others. From `deadline` on, those get an error. */
  drain(deadline?: AbortSignal): Promise<void>;
}

/** The engine stays the caller's to dispose. */
export function createApp(engine: Engine, options: AppOptions = {}): App {
  checkOptions(options);
  const { apiKey, maxBodyMib = DEFAULTS.maxBodyMib } = options;
  const { heartbeatSeconds = DEFAULTS.heartbeatSeconds } = options;
  const queue = new Queue(engine.parallel, options.maxQueue ?? DEFAULTS.maxQueue);
  const monitor = new Monitor(options.log);
  const answerer = new Answerer({ engine, queue, monitor, heartbeatSeconds });
  registerMetrics(engine, queue, monitor);

  const app = new Hono({ strict: false });
  if (!apiKey) app.use(refuseForeignPages(options));
  // Whatever origin gets this far is either allowed or has to show the key.
  app.use(cors({ origin: (origin) => origin, exposeHeaders: ["retry-after"] }));

  routePage(app);
  app.get("/health", (c) => {
    const status = engine.failure ? "failed" : queue.draining ? "draining" : "ok";
    return c.json({ status }, status === "ok" ? 200 : 503);
  });

  if (apiKey) app.use(requireKey(apiKey));

  for (const [route, protocol] of Object.entries(PROTOCOLS)) {
    app.on("POST", pathsOf(route), async ({ req }) => {
      const body = await readJson(req.raw, maxBodyMib);
      const exchange = protocol(body, requestedModel(body) ?? engine.name);
      return answerer.answer(route, exchange, req.raw.signal);
    });
  }
  for (const [route, query] of Object.entries(QUERIES)) {
    app.on("POST", pathsOf(route), async ({ req: { raw } }) => {
      const body = await readJson(raw, maxBodyMib);
      try {
        return Response.json(await query(engine, body, raw.signal));
      } catch (error) {
        throw raw.signal.aborted ? clientClosed() : error;
      }
    });
  }
  app.on("GET", pathsOf("/v1/models"), (c) => c.json(listModels(c.req.raw, engine)));
  app.on("GET", pathsOf("/v1/models/:id{.+}"), (c) => c.json(describeModel(c.req.raw, engine)));
  app.get("/props", (c) => c.json(llamaCpp.propertiesOf(engine)));
  app.get("/status", (c) => c.json(statusOf(engine, queue, monitor)));
  app.get("/metrics", async (c) =>
    c.body(await monitor.registry.metrics(), 200, { "content-type": monitor.registry.contentType }),
  );

  const routeAt = (path: string) => app.routes.find((r) => r.path === path && r.method !== "ALL");
  app.all("*", (c) => {
    const { method, path } = c.req;
    const route = routeAt(path);
    if (!route) throw new ApiError("not_found", `there is no route ${method} ${path}`);
    throw new ApiError("method_not_allowed", `${path} takes ${route.method}, not ${method}`);
  });
  app.onError((cause, { req }) => {
    const error = ApiError.from(cause);
    // An unknown path is the client's text, which belongs in neither the log nor a label.
    monitor.failed(routeAt(req.path)?.path ?? "other", error);
    return errorResponse(req.raw, error);
  });

  return {
    fetch: async (request) => app.fetch(request),
    failed: answerer.failed,
    drain: (deadline) => queue.drain(deadline),
  };
}
