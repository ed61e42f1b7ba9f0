// Text to token ids, for the byte-level BPE vocabularies of GGUF files. Neither building nor
// encoding holds the event loop for more than a few milliseconds.

import { BPE } from "@huggingface/tokenizers";
import { EngineError } from "../errors.ts";
import { paced } from "../pace.ts";
import { findPreTokenizer, type PreTokenizer, splitAround, splitWords } from "./pre-tokenizer.ts";
import { RESERVED, shield, unshield } from "./shield.ts";
import { tabulate, type TokenTable } from "./token-table.ts";
import {
  BYTE_CHARACTERS,
  type Metadata,
  readString,
  readStrings,
  Vocabulary,
} from "./vocabulary.ts";

const MOST_CACHED_WORDS = 50_000;
const LONGEST_CACHED_WORD = 64;
/** Characters between two looks at the clock. */
const STRIDE = 512;

interface EncodeOptions {
  signal?: AbortSignal;
  /** Encoding may stop once it has more tokens than this. */
  limit?: number;
}

export class Tokenizer {
  readonly vocabulary: Vocabulary;
  /** What each token adds to a reply: control tokens add nothing. */
  table!: TokenTable;
  readonly #preTokenizer: PreTokenizer;
  readonly #addsBos: boolean;
  readonly #bpe: BPE;
  readonly #special: RegExp;
  readonly #needsShield: RegExp;
  readonly #words = new Map<string, readonly number[]>();

  /** Undefined if the file has no tokenizer at all. */
  static async load(metadata: Metadata, signal?: AbortSignal): Promise<Tokenizer | undefined> {
    const model = readString(metadata, "tokenizer.ggml.model") ?? "none";
    if (model === "none" || model === "no_vocab") return undefined;
    if (model !== "gpt2") {
      const message = `the tokenizer "${model}" is not supported; use a model with byte-level BPE ("gpt2")`;
      throw new EngineError("unsupported", message);
    }
    const tokenizer = new Tokenizer(metadata);
    await paced(tokenizer.#index(readStrings(metadata, "tokenizer.ggml.merges")), signal);
    const { vocabulary } = tokenizer;
    tokenizer.table = await tabulate(vocabulary.names.length, (token) =>
      vocabulary.isControl(token) ? new Uint8Array() : vocabulary.bytes(token),
    );
    return tokenizer;
  }

  private constructor(metadata: Metadata) {
    this.#preTokenizer = findPreTokenizer(readString(metadata, "tokenizer.ggml.pre") ?? "default");
    const { isLlama3 } = this.#preTokenizer;
    this.vocabulary = new Vocabulary(metadata);
    this.#addsBos = Boolean(metadata.get("tokenizer.ggml.add_bos_token") ?? isLlama3);
    this.#bpe = new BPE({ type: "BPE", vocab: {}, merges: [], ignore_merges: isLlama3 });

    const names = [...this.vocabulary.special.keys()]
      .sort((a, b) => b.length - a.length)
      .map((name) => name.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
    this.#special = new RegExp(names.join("|") || "[]", "g");
    this.#needsShield = new RegExp([...names, RESERVED].join("|"), "g");
  }

  /** Tokenizes a whole prompt. The names of special tokens stand for those tokens. */
  async encode(text: string, options?: EncodeOptions): Promise<number[]> {
    return this.withStart(await this.encodePiece(text, options));
  }

  /** The same for a piece of a prompt, which gets no start token. */
  encodePiece(text: string, options?: EncodeOptions): Promise<number[]> {
    return this.#encode(text, (plain) => plain, options);
  }

  /** A piece in which the names of special tokens are ordinary text. */
  encodePlain(text: string, options?: EncodeOptions): Promise<number[]> {
    return this.#encode(this.shield(text), unshield, options);
  }

  /** Makes text safe to put into a template: `encodeShielded` reads it as ordinary text. */
  shield(text: string): string {
    return text.replace(this.#needsShield, shield);
  }

  async encodeShielded(text: string, options?: EncodeOptions): Promise<number[]> {
    return this.withStart(await this.#encode(text, unshield, options));
  }

  /** Puts the start token first, if the model wants one. */
  withStart(tokens: number[]): number[] {
    const { bos } = this.vocabulary;
    if (this.#addsBos && bos !== undefined && tokens[0] !== bos) tokens.unshift(bos);
    return tokens;
  }

  firstSpecialToken(text: string): number | undefined {
    return this.vocabulary.special.get(text.match(this.#special)?.[0] ?? "");
  }

  // BPE's constructor would fill these maps in one go, which takes most of a second.
  *#index(merges: readonly string[]): Generator<void, void> {
    for (const [token, name] of this.vocabulary.names.entries()) {
      if (!this.vocabulary.special.has(name)) this.#bpe.tokens_to_ids.set(name, token);
      if (token % STRIDE === 0) yield;
    }
    for (const [rank, merge] of merges.entries()) {
      this.#bpe.bpe_ranks.set(JSON.stringify(merge.split(" ", 2)), rank);
      if (rank % STRIDE === 0) yield;
    }
  }

  async #encode(
    text: string,
    restore: (plain: string) => string,
    { signal, limit = Infinity }: EncodeOptions = {},
  ): Promise<number[]> {
    const tokens: number[] = [];
    await paced(this.#append(tokens, text, restore), signal, () => tokens.length > limit);
    return tokens;
  }

  *#append(
    tokens: number[],
    text: string,
    restore: (plain: string) => string,
  ): Generator<void, void> {
    let sinceYield = 0;
    for (const piece of splitAround(text, this.#special)) {
      yield;
      const special = this.vocabulary.special.get(piece);
      if (special !== undefined) {
        tokens.push(special);
        continue;
      }
      for (const word of splitWords(restore(piece), this.#preTokenizer.patterns)) {
        for (const token of this.#words.get(word) ?? this.#merge(word)) tokens.push(token);
        if ((sinceYield += word.length) < STRIDE) continue;
        sinceYield = 0;
        yield;
      }
    }
  }

  #merge(word: string): readonly number[] {
    const bytes = Buffer.from(word);
    const spelling = Array.from(bytes, (byte) => BYTE_CHARACTERS[byte]).join("");
    const tokens = this.#bpe.encode([spelling]).map((name) => this.#bpe.tokens_to_ids.get(name)!);
    if (word.length <= LONGEST_CACHED_WORD) {
      if (this.#words.size >= MOST_CACHED_WORDS) this.#words.clear();
      // The key is a copy, since `word` is a slice that would keep its whole prompt alive.
      this.#words.set(bytes.toString(), tokens);
    }
    return tokens;
  }
}
