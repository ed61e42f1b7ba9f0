export type GgufErrorCode =
  /** The file, or one of its shards, does not exist. */
  | "not-found"
  /** The operating system refused a read or a write. */
  | "io"
  | "not-gguf"
  /** The file ends before its header or its tensors do. */
  | "incomplete"
  /** The file contradicts itself or its other shards. */
  | "corrupt"
  /** Valid GGUF, in a version or byte order that is not read; or a type that is not dequantised. */
  | "unsupported"
  /** The header asks for more than `HEADER_LIMITS` allows. */
  | "over-limit"
  | "invalid-argument";

/** Something that the caller can put right. The message names the cause and needs no stack. */
export class GgufError extends Error {
  override readonly name = "GgufError";

  constructor(
    readonly code: GgufErrorCode,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

const SYSTEM_CAUSES: Readonly<Record<string, string>> = {
  ENOENT: "no such file or folder; check the path",
  ENOTDIR: "part of the path is not a folder",
  EACCES: "permission denied",
  EISDIR: "it is a folder, not a file",
  ENOSPC: "the disk is full; free some space",
  EROFS: "the file system is read-only",
};

/** Restates a failed system call as a `GgufError`. Any other error is returned as it is. */
export function explainSystemError(
  error: unknown,
  action: "read" | "write",
  path: string,
): unknown {
  if (!(error instanceof Error) || !("syscall" in error) || !("code" in error)) return error;
  const cause = SYSTEM_CAUSES[String(error.code)] ?? error.message;
  const code = error.code === "ENOENT" ? "not-found" : "io";
  return new GgufError(code, `Cannot ${action} ${path}: ${cause}.`, { cause: error });
}
