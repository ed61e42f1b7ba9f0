// The two ways a device fails.

/** A misuse, such as a range out of bounds or a use after `free`, or a refusal by the system. */
export class DeviceError extends Error {
  override readonly name: string = "DeviceError";
}

/** A call that the CUDA driver failed. A kernel's fault surfaces at a later call. */
export class CudaError extends Error {
  override readonly name = "CudaError";

  constructor(
    /** Such as `cuMemAlloc`. */
    readonly call: string,
    /** Such as `CUDA_ERROR_OUT_OF_MEMORY`. */
    readonly code: string,
    description: string,
  ) {
    super(`${call} failed: ${description} (${code})`);
  }
}

/** Restates what the addon says of a failed system call. */
export function systemError(cause: unknown, context = ""): DeviceError {
  return new DeviceError(context + (cause as Error).message, { cause });
}

export function checkInteger(what: string, value: number, limit = Number.MAX_SAFE_INTEGER): void {
  if (Number.isInteger(value) && value >= 0 && value <= limit) return;
  throw new DeviceError(`${what} must be a whole number from 0 to ${limit}, not ${value}`);
}
