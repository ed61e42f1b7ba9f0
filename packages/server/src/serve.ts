// The listening socket: where it may be bound, and how it closes.

import { lookup } from "node:dns/promises";
import { once } from "node:events";
import { createServer, type Server as NodeServer, type ServerResponse } from "node:http";
import { isIPv6, type AddressInfo } from "node:net";
import { getRequestListener } from "@hono/node-server";
import { EngineError, type Engine } from "@moraine/engine";
import { createApp, type App } from "./app.ts";
import { createLoadingApp, type LoadProgress } from "./hosting/loading-app.ts";
import { checkOptions, DEFAULTS, type ServeOptions } from "./options.ts";

export type { LoadProgress };

/** Longer than clients and proxies keep an idle connection, so that they close it first. */
const KEEP_ALIVE_MILLISECONDS = 120_000;
/** How long a closing server lets clients take the last bytes of their replies. */
const LINGER_MILLISECONDS = 2000;

const LISTEN_ERRORS: Record<string, string> = {
  EADDRINUSE: "the port is in use; pick another with --port",
  EACCES: "this user may not open that port; pick another with --port",
  EADDRNOTAVAIL: "that is not an address of this machine",
  ENOTFOUND: "that name has no address",
};

export interface Server extends AsyncDisposable {
  /** Such as "http://127.0.0.1:8080". */
  readonly url: string;
  /** Resolves if the device fails. No request succeeds after that. */
  readonly failed: Promise<Error>;
  /** Stops listening and lets the admitted requests finish. From `deadline` on, they get an error. */
  close(deadline?: AbortSignal): Promise<void>;
}

/**
 * Serves an engine, which stays the caller's to dispose. A function that loads one is called once
 * the port is bound, so that a wrong address shows before a long load. Until then the page shows
 * the progress that the function reports, and all other routes answer 503.
 */
export async function serve(
  engine: Engine | ((report: (progress: LoadProgress) => void) => Promise<Engine>),
  options: ServeOptions = {},
): Promise<Server> {
  checkOptions(options);
  const loading = createLoadingApp(options);
  let handle = loading.fetch;
  const listener = getRequestListener((request) => handle(request), {
    overrideGlobalObjects: false,
  });
  const unsent = new Set<ServerResponse>();
  const http = createServer({ keepAliveTimeout: KEEP_ALIVE_MILLISECONDS }, (request, response) => {
    unsent.add(response.once("close", () => unsent.delete(response)));
    void listener(request, response);
  });
  const url = await listen(http, options);

  let app: App;
  try {
    app = createApp(typeof engine === "function" ? await engine(loading.report) : engine, options);
  } catch (error) {
    await shut(http, unsent, Promise.resolve());
    throw error;
  }
  handle = app.fetch;
  const close = (deadline?: AbortSignal): Promise<void> => shut(http, unsent, app.drain(deadline));
  return { url, failed: app.failed, close, [Symbol.asyncDispose]: () => close() };
}

async function listen(http: NodeServer, options: ServeOptions): Promise<string> {
  const { host = DEFAULTS.host, port = DEFAULTS.port } = options;
  try {
    const { address } = await lookup(host);
    if (!/^(::1$|(::ffff:)?127\.)/.test(address) && !options.apiKey && !options.allowKeyless) {
      throw new Error("other machines could use the model; add --api-key KEY, or --allow-keyless");
    }
    await once(http.listen(port, address), "listening");
  } catch (error) {
    const { code = "", message } = error as NodeJS.ErrnoException;
    const reason = LISTEN_ERRORS[code] ?? message;
    throw new EngineError("invalid-option", `cannot listen on ${host}, port ${port}: ${reason}`);
  }
  const bound = http.address() as AddressInfo;
  return `http://${isIPv6(bound.address) ? `[${bound.address}]` : bound.address}:${bound.port}`;
}

async function shut(
  http: NodeServer,
  unsent: Set<ServerResponse>,
  drained: Promise<void>,
): Promise<void> {
  const closed = new Promise((resolve) => http.close(resolve));
  await drained;
  const signal = AbortSignal.timeout(LINGER_MILLISECONDS);
  await Promise.allSettled(Array.from(unsent, (response) => once(response, "close", { signal })));
  http.closeAllConnections();
  await closed;
}
