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

/** What to do about weights that are not numbers. */
export const IF_DAMAGED =
  "the file is damaged or was badly quantised, so download it again or use another quantisation";
