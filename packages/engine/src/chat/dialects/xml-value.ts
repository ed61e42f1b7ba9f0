// From the bare value of an XML parameter to JSON. The schema decides its type.

import { tryParseJson } from "../../text/json.ts";

/** A longer value that is no object or array is a string, whatever it looks like. */
const LONGEST_SCALAR = 64;
const PYTHON_LITERALS = new Map([
  ["True", "true"],
  ["False", "false"],
  ["None", "null"],
]);

/** It gives JSON as soon as the value can only be a string. */
export class ValueEncoder {
  #held = "";
  #first: string | undefined;
  #isString = false;

  constructor(private readonly types: readonly string[]) {}

  write(text: string): string {
    this.#held += text;
    this.#first ??= text.trimStart()[0];
    return this.#isString || !this.#mayBeOther() ? this.#flushString() : "";
  }

  end(): string {
    if (!this.#isString) {
      const trimmed = this.#held.trim();
      const json = PYTHON_LITERALS.get(trimmed) ?? trimmed;
      const value = tryParseJson(json);
      const type = value === null ? "null" : Array.isArray(value) ? "array" : typeof value;
      if (type !== "string" && this.types.includes(type)) return json;
    }
    return `${this.#flushString()}"`;
  }

  #mayBeOther(): boolean {
    if (this.#first === undefined) return true;
    if (this.#first === "{") return this.types.includes("object");
    if (this.#first === "[") return this.types.includes("array");
    return this.types.some((type) => type !== "string") && this.#held.length <= LONGEST_SCALAR;
  }

  #flushString(): string {
    const json = JSON.stringify(this.#held).slice(this.#isString ? 1 : 0, -1);
    this.#held = "";
    this.#isString = true;
    return json;
  }
}

export function encodeValue(types: readonly string[], text: string): string {
  const encoder = new ValueEncoder(types);
  return encoder.write(text) + encoder.end();
}
