// Why a request was not answered, before a protocol gives that its shape.

import { EngineError, type EngineErrorCode } from "@moraine/engine";

const STATUSES = {
  invalid_request: 400,
  context_length_exceeded: 400,
  invalid_api_key: 401,
  origin_not_allowed: 403,
  host_not_allowed: 403,
  not_found: 404,
  method_not_allowed: 405,
  request_too_large: 413,
  unsupported_encoding: 415,
  queue_full: 429,
  client_closed: 499,
  server_error: 500,
  invalid_output: 500,
  unavailable: 503,
} as const;

/** Clients retry a 5xx, which is of no use when the same request would fail again. */
const ENGINE_CODES: Record<EngineErrorCode, keyof typeof STATUSES> = {
  "invalid-input": "invalid_request",
  "invalid-option": "invalid_request",
  unsupported: "invalid_request",
  "bad-model": "invalid_request",
  "context-exceeded": "context_length_exceeded",
  "no-memory": "server_error",
  disposed: "unavailable",
};

const RETRY_AFTER_SECONDS = 5;

/** The message may quote the request, so it goes to the client only; logs get the code. */
export class ApiError extends Error {
  override readonly name = "ApiError";
  readonly status: number;
  /** The field at fault. */
  readonly param: string | undefined;

  constructor(
    readonly code: keyof typeof STATUSES,
    message: string,
    details: { param?: string; cause?: unknown } = {},
  ) {
    super(message, details);
    this.status = STATUSES[code];
    this.param = details.param;
  }

  static from(cause: unknown): ApiError {
    if (cause instanceof ApiError) return cause;
    const message = cause instanceof Error ? cause.message : String(cause);
    const code = cause instanceof EngineError ? ENGINE_CODES[cause.code] : "server_error";
    return new ApiError(code, message, { cause });
  }

  respond(body: object): Response {
    const headers = new Headers();
    if (this.status === 401) headers.set("www-authenticate", "Bearer");
    if (this.status === 429 || this.status === 503) {
      headers.set("retry-after", String(RETRY_AFTER_SECONDS));
    }
    return Response.json(body, { status: this.status, headers });
  }
}

export function invalidField(param: string, reason: string): ApiError {
  return new ApiError("invalid_request", `${param}: ${reason}`, { param });
}

export function clientClosed(): ApiError {
  return new ApiError("client_closed", "the client closed the connection");
}
