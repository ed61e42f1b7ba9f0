// Metadata whose values are made only when someone reads them.

import { inspect } from "node:util";
import type { MetadataEntry, MetadataKind, MetadataValue } from "./layout.ts";

type Values = ReadonlyMap<string, MetadataValue>;

/** `decode` is called once at most, and then let go together with the bytes that it holds. */
export function deferred(kind: MetadataKind, decode: () => MetadataValue): MetadataEntry {
  let held: MetadataValue | typeof decode = decode;
  return {
    kind,
    get value() {
      if (typeof held === "function") held = held();
      return held;
    },
  };
}

/** The entries without their kinds. Looking up one key decodes no other. */
export class MetadataValues implements Values {
  readonly #entries: ReadonlyMap<string, MetadataEntry>;

  constructor(entries: ReadonlyMap<string, MetadataEntry>) {
    this.#entries = entries;
  }

  get size(): number {
    return this.#entries.size;
  }

  has(key: string): boolean {
    return this.#entries.has(key);
  }

  get(key: string): MetadataValue | undefined {
    return this.#entries.get(key)?.value;
  }

  keys() {
    return this.#entries.keys();
  }

  values() {
    return this.#decoded().values();
  }

  entries() {
    return this.#decoded().entries();
  }

  forEach(...visitor: Parameters<Values["forEach"]>): void {
    this.#decoded().forEach(...visitor);
  }

  [Symbol.iterator]() {
    return this.entries();
  }

  [inspect.custom](): Values {
    return this.#decoded();
  }

  #decoded(): Values {
    return new Map([...this.#entries].map(([key, { value }]) => [key, value]));
  }
}
