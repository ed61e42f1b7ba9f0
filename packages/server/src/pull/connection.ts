// HTTP to the hub and to the hosts behind it: through the user's proxy, and never waiting long.

import type { Dispatcher, Response } from "undici";
import { PullError } from "./errors.ts";

export interface Connection extends AsyncDisposable {
  get(url: string, headers: Record<string, string>): Promise<Response>;
}

/** Heeds HTTPS_PROXY, HTTP_PROXY and NO_PROXY. A silence of `stallSeconds` breaks a request off. */
export async function connect(stallSeconds: number, signal?: AbortSignal): Promise<Connection> {
  // Imported here, because it takes a sixth of a second and most commands never connect.
  const { EnvHttpProxyAgent, fetch } = await import("undici");
  const timeout = stallSeconds * 1000;
  let dispatcher: Dispatcher;
  try {
    dispatcher = new EnvHttpProxyAgent({ headersTimeout: timeout, bodyTimeout: timeout });
  } catch {
    // The address is left out, as it may hold a password.
    const message = "HTTPS_PROXY and HTTP_PROXY must be of the form http://HOST:PORT.";
    throw new PullError("invalid-name", message);
  }
  return {
    get: (url, headers) => fetch(url, { headers, signal, dispatcher }),
    [Symbol.asyncDispose]: () => dispatcher.destroy(),
  };
}

/** Why a request failed, in a few words. */
export function reasonOf(error: unknown): string {
  const { message, cause } = error as Error & { cause?: NodeJS.ErrnoException };
  if (/^UND_ERR_(HEADERS|BODY)_TIMEOUT$/.test(cause?.code ?? "")) return "it stalled";
  return cause?.message || cause?.code || message;
}
