export type EngineErrorCode =
  | "invalid-option"
  | "invalid-input"
  | "bad-model"
  | "unsupported"
  | "no-memory"
  | "context-exceeded"
  | "disposed";

/** Something that the caller can put right. The message names the cause and needs no stack. */
export class EngineError extends Error {
  override readonly name = "EngineError";

  constructor(
    readonly code: EngineErrorCode,
    message: string,
  ) {
    super(message);
  }
}
