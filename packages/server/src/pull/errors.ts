type PullErrorCode =
  /** The name is malformed, or does not pick exactly one model. */
  | "invalid-name"
  | "not-found"
  | "denied"
  /** The hub could not be reached, or broke off. Worth another try. */
  | "network"
  | "bad-response"
  | "checksum"
  | "disk";

/** Something that the user can put right. The message names the cause and needs no stack. */
export class PullError extends Error {
  override readonly name = "PullError";
  /** The pause that the hub asked for. */
  readonly retryAfterSeconds: number;

  constructor(
    readonly code: PullErrorCode,
    message: string,
    options?: ErrorOptions & { retryAfterSeconds?: number },
  ) {
    super(message, options);
    this.retryAfterSeconds = options?.retryAfterSeconds ?? 0;
  }
}

export function formatSize(bytes: number): string {
  return bytes < 1e9 ? `${(bytes / 1e6).toFixed(1)} MB` : `${(bytes / 1e9).toFixed(1)} GB`;
}
