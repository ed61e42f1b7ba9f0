// A model file's tokens: what each one spells, and which are special. Encoding is in tokenizer.ts.

import { EngineError } from "../errors.ts";

export type Metadata = ReadonlyMap<string, unknown>;

const CONTROL = 3;
const USER_DEFINED = 4;
const UNUSED = 5;

/** Byte-level BPE spells each byte as one printable character. */
export const BYTE_CHARACTERS: readonly string[] = (() => {
  let standIn = 256;
  return Array.from({ length: 256 }, (_, byte) => {
    const printable = (byte >= 33 && byte <= 126) || (byte >= 161 && byte !== 173);
    return String.fromCharCode(printable ? byte : standIn++);
  });
})();
const CHARACTER_BYTES = new Uint8Array(512);
BYTE_CHARACTERS.forEach((character, byte) => (CHARACTER_BYTES[character.charCodeAt(0)] = byte));

const NO_BYTES = new Uint8Array();

export class Vocabulary {
  readonly names: readonly string[];
  /** The tokens that are matched whole, before text is split into words. */
  readonly special = new Map<string, number>();
  /** The end tokens that the file names. A dialect knows more. */
  readonly endOfTurn: readonly number[];
  readonly bos: number | undefined;
  readonly eos: number | undefined;
  readonly #metadata: Metadata;
  readonly #types: ArrayLike<number>;

  constructor(metadata: Metadata) {
    this.names = readStrings(metadata, "tokenizer.ggml.tokens");
    this.#types = (metadata.get("tokenizer.ggml.token_type") ?? []) as ArrayLike<number>;
    this.#metadata = metadata;
    this.names.forEach((name, token) => {
      if (name && this.#isSpecial(token)) this.special.set(name, token);
    });

    this.bos = this.withRole("bos");
    this.eos = this.withRole("eos");
    this.endOfTurn = ["eos", "eot", "eom"].flatMap((role) => this.withRole(role) ?? []);
  }

  /** The token that the file gives a role, such as "eos" or "fim_pre". */
  withRole(role: string): number | undefined {
    const token = Number(this.#metadata.get(`tokenizer.ggml.${role}_token_id`));
    return token in this.names ? token : undefined;
  }

  /** The special tokens of these names, as far as there are any. */
  named(names: readonly string[]): number[] {
    return names.flatMap((name) => this.special.get(name) ?? []);
  }

  /** A control token adds nothing to a reply's text. */
  isControl(token: number): boolean {
    return this.#types[token] === CONTROL;
  }

  decode(tokens: readonly number[]): string {
    return Buffer.concat(tokens.map((token) => this.bytes(token))).toString();
  }

  /** Padding, which may lie past the last name, spells nothing. */
  bytes(token: number): Uint8Array {
    if (token >= this.names.length || this.#types[token] === UNUSED) return NO_BYTES;
    const name = this.names[token];
    if (this.#isSpecial(token)) return new TextEncoder().encode(name);
    const bytes = new Uint8Array(name.length);
    for (let i = 0; i < name.length; i++) bytes[i] = CHARACTER_BYTES[name.charCodeAt(i)];
    return bytes;
  }

  #isSpecial(token: number): boolean {
    return this.#types[token] === CONTROL || this.#types[token] === USER_DEFINED;
  }
}

export function readString(metadata: Metadata, key: string): string | undefined {
  const value = metadata.get(key);
  return typeof value === "string" ? value : undefined;
}

export function readStrings(metadata: Metadata, key: string): readonly string[] {
  const value = metadata.get(key);
  if (Array.isArray(value) && value.every((item) => typeof item === "string")) return value;
  throw new EngineError(
    "bad-model",
    `${key} is missing or not a list of strings; use a file that has its tokenizer`,
  );
}
