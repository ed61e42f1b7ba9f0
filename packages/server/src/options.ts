// The settings of the HTTP side, with their defaults and checks.

import { EngineError } from "@moraine/engine";
import { z } from "zod";

export interface AppOptions {
  /** Asked of every request except `/health` and the page's own files. */
  apiKey?: string;
  /** Web origins that may use a server without a key, such as "http://localhost:3000"; or "*". */
  allowOrigins?: readonly string[];
  /** Names, besides localhost and IP addresses, that may reach a server without a key; or "*". */
  allowHosts?: readonly string[];
  /** Requests that may wait behind the running one. Default: 32. */
  maxQueue?: number;
  /** Default: 32. */
  maxBodyMib?: number;
  /** The longest silence of a stream. Default: 10. */
  heartbeatSeconds?: number;
  /** Receives one line for each answer and refusal, never with a prompt or a key. */
  log?: (line: string) => void;
}

export interface ServeOptions extends AppOptions {
  /** Default: 127.0.0.1. */
  host?: string;
  /** Default: 8080. With 0, a free one. */
  port?: number;
  /** Lets the server listen beyond loopback without a key. */
  allowKeyless?: boolean;
}

export const DEFAULTS = {
  host: "127.0.0.1",
  port: 8080,
  maxQueue: 32,
  maxBodyMib: 32,
  heartbeatSeconds: 10,
} as const;

const schema = z
  .object({
    // An unset shell variable must not turn into a server without a key.
    apiKey: z.string().regex(/^[!-~]+$/, "expected printable ASCII without spaces, and not empty"),
    allowOrigins: z.array(
      z.string().regex(/^(\*|null|[\w.+-]+:\/\/[^/]*\/?)$/, "expected scheme://host[:port], or *"),
    ),
    allowHosts: z.array(z.string().regex(/^(\*|[\w.-]+)$/, "expected a name without a port, or *")),
    maxQueue: z.int().min(0),
    maxBodyMib: z.number().positive().max(256),
    heartbeatSeconds: z.number().positive().max(3600),
    host: z.string().min(1),
    port: z.int().min(0).max(65_535),
  })
  .partial();

export function checkOptions(options: ServeOptions): void {
  const issue = schema.safeParse(options).error?.issues[0];
  if (!issue) return;
  throw new EngineError("invalid-option", `option ${String(issue.path[0])}: ${issue.message}`);
}
