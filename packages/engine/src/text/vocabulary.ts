// A model file's tokens: what each one spells, and which are special. Encoding is in tokenizer.ts.

import { EngineError } from "../errors.ts";

export type Metadata = ReadonlyMap<string, unknown>;

const NORMAL = 1;
const CONTROL = 3;
const USER_DEFINED = 4;
const UNUSED = 5;

/** Files name one end token, but chat models also stop with others of these. */
const END_OF_TURN_NAMES = [
  "<|im_end|>",
  "<|endoftext|>",
  "<|end_of_text|>",
  "<|eot_id|>",
  "<|eom_id|>",
  "<|end|>",
  "<end_of_turn>",
];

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

export interface Spelling {
  bytes(token: number): Uint8Array;
  /** Far cheaper than `bytes`, for a pass over all tokens. */
  firstByte(token: number): number | undefined;
}

export class Vocabulary {
  readonly names: readonly string[];
  /** The tokens that are matched whole, before text is split into words. */
  readonly special = new Map<string, number>();
  readonly endOfTurn = new Set<number>();
  readonly bos: number | undefined;
  readonly eos: number | undefined;
  readonly #types: ArrayLike<number>;
  readonly #bytes: (Uint8Array | undefined)[];

  constructor(metadata: Metadata) {
    this.names = readStrings(metadata, "tokenizer.ggml.tokens");
    this.#types = (metadata.get("tokenizer.ggml.token_type") ?? []) as ArrayLike<number>;
    this.#bytes = this.names.map(() => undefined);
    this.names.forEach((name, token) => {
      if (name && this.#isSpecial(token)) this.special.set(name, token);
    });

    const named = (role: string): number | undefined => {
      const token = Number(metadata.get(`tokenizer.ggml.${role}_token_id`));
      return token in this.names ? token : undefined;
    };
    this.bos = named("bos");
    this.eos = named("eos");
    const byName = END_OF_TURN_NAMES.map((name) => this.special.get(name));
    for (const token of [this.eos, named("eot"), named("eom"), ...byName]) {
      if (token !== undefined) this.endOfTurn.add(token);
    }
  }

  /** The bytes that a token adds to a reply. Control tokens add none, unless they are `shown`. */
  spelling(shown: ReadonlySet<string>): Spelling {
    const isSilent = (token: number) =>
      this.#types[token] === CONTROL && !shown.has(this.names[token]);
    const bytes = (token: number) => (isSilent(token) ? NO_BYTES : this.#bytesOf(token));
    const firstByte = (token: number) =>
      this.#types[token] === NORMAL
        ? CHARACTER_BYTES[this.names[token]?.charCodeAt(0)]
        : bytes(token)[0];
    return { bytes, firstByte };
  }

  decode(tokens: readonly number[]): string {
    return Buffer.concat(tokens.map((token) => this.#bytesOf(token))).toString();
  }

  /** Padding, which may lie past the last name, spells nothing. */
  #bytesOf(token: number): Uint8Array {
    if (token >= this.names.length || this.#types[token] === UNUSED) return NO_BYTES;
    return (this.#bytes[token] ??= this.#spell(token));
  }

  #spell(token: number): Uint8Array {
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
