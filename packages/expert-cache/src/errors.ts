/** A wrong option, argument or trace, a call at the wrong time, or a broken invariant. */
export class CacheError extends Error {
  override readonly name = "CacheError";

  constructor(
    readonly code: "invalid-argument" | "invalid-state" | "invalid-trace" | "broken-invariant",
    message: string,
  ) {
    super(message);
  }
}

export function requireInteger(name: string, value: unknown, min: number, max = Infinity): void {
  if (typeof value === "number" && Number.isInteger(value) && value >= min && value <= max) return;
  const range = max === Infinity ? `${min} or more` : `from ${min} to ${max}`;
  throw new CacheError(
    "invalid-argument",
    `${name} must be an integer, ${range}, not ${String(value)}`,
  );
}
