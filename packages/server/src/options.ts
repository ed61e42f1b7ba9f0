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
  /** Requests that may wait behind the running ones. Default: 32. */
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

/** The messages name each setting in words, which suit both its option and its flag. */
const schema = z
  .object({
    // An unset shell variable must not turn into a server without a key.
    apiKey: z
      .string("the API key must be printable ASCII without spaces, and not empty")
      .regex(/^[!-~]+$/),
    allowOrigins: z.array(
      z
        .string("an allowed origin must be scheme://host[:port], or *")
        .regex(/^(\*|null|[\w.+-]+:\/\/[^/]*\/?)$/),
      "the allowed origins must be a list",
    ),
    allowHosts: z.array(
      z.string("an allowed host must be a name without a port, or *").regex(/^(\*|[\w.-]+)$/),
      "the allowed hosts must be a list",
    ),
    maxQueue: z.int("the queue's length must be a whole number, 0 or more").min(0),
    maxBodyMib: z
      .number("the largest body must be above 0 and at most 256 MiB")
      .positive()
      .max(256),
    heartbeatSeconds: z
      .number("heartbeats must be above 0 and at most 3600 s apart")
      .positive()
      .max(3600),
    host: z
      .string("the host must be a name or an address, without a port")
      .regex(/^([\w.-]+|[\da-f]*:[\da-f]*:[\w:.%-]*)$/i),
    port: z.int("the port must be a whole number from 0 to 65535").min(0).max(65_535),
  })
  .partial();

export function checkOptions(options: ServeOptions): void {
  const issue = schema.safeParse(options).error?.issues[0];
  if (issue) throw new EngineError("invalid-option", issue.message);
}
