// Who may use the server: holders of its key, or, without one, anything but a foreign web page.

import { createHash, timingSafeEqual } from "node:crypto";
import { isIP } from "node:net";
import type { MiddlewareHandler } from "hono";
import type { AppOptions } from "../options.ts";
import { ApiError } from "./api-error.ts";

export function requireKey(apiKey: string): MiddlewareHandler {
  const digest = (key: string): Buffer => createHash("sha256").update(key).digest();
  const expected = digest(apiKey);
  return ({ req }, next) => {
    const bearer = /^bearer +(.+)$/i.exec(req.header("authorization") ?? "")?.[1];
    const offered = [bearer, req.header("x-api-key")];
    if (offered.some((key) => key && timingSafeEqual(digest(key), expected))) return next();
    throw new ApiError(
      "invalid_api_key",
      "the API key is missing or wrong; send it as Authorization: Bearer KEY, or as x-api-key",
    );
  };
}

export function refuseForeignPages(options: AppOptions): MiddlewareHandler {
  const hostAllowed = allowList(options.allowHosts);
  const originAllowed = allowList(options.allowOrigins);
  return ({ req }, next) => {
    // A page can point its own domain at this machine, and then passes as the same origin.
    const { host, hostname } = new URL(req.url);
    if (!isUnclaimable(hostname) && !hostAllowed(hostname)) {
      throw new ApiError(
        "host_not_allowed",
        `to be reached as ${hostname}, the server needs --api-key or --allow-host ${hostname}`,
      );
    }
    const origin = req.header("origin");
    if (origin && origin.replace(/^https?:\/\//, "") !== host && !originAllowed(origin)) {
      throw new ApiError(
        "origin_not_allowed",
        `to answer a page from ${origin}, the server needs --api-key or --allow-origin ${origin}`,
      );
    }
    return next();
  };
}

/** Whether no one's DNS records decide where this name leads. */
function isUnclaimable(hostname: string): boolean {
  return /(^|\.)localhost$/.test(hostname) || isIP(hostname.replace(/^\[|\]$/g, "")) !== 0;
}

function allowList(entries: readonly string[] = []): (value: string) => boolean {
  const allowed = new Set(entries.map((entry) => entry.toLowerCase().replace(/\/$/, "")));
  return (value) => allowed.has("*") || allowed.has(value.toLowerCase());
}
