// How each tokenizer family cuts text into the words that BPE then merges.

import { EngineError } from "../errors.ts";

export interface PreTokenizer {
  /** Applied in turn. The text between two matches is a word too. */
  patterns: readonly RegExp[];
  /** Llama 3 takes a word whole if it is a token, and starts with BOS unless the file says not. */
  isLlama3: boolean;
}

const GPT2 = String.raw`'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)`;

function gpt4Style(letters: string, digits: string): string {
  return [
    String.raw`'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])`,
    String.raw`[^\r\n\p{L}\p{N}]?[${letters}]+`,
    String.raw`\p{N}{${digits}}`,
    String.raw` ?[^\s${letters}\p{N}]+[\r\n]*`,
    String.raw`\s*[\r\n]+|\s+(?!\S)|\s+`,
  ].join("|");
}

const LLAMA3 = [gpt4Style(String.raw`\p{L}`, "1,3")];
const QWEN2 = [gpt4Style(String.raw`\p{L}`, "1")];
const STARCODER = [String.raw`\p{N}`, GPT2];

const PATTERNS = new Map<string, readonly string[]>([
  ["qwen35", [gpt4Style(String.raw`\p{L}\p{M}`, "1")]],
  ["qwen2", QWEN2],
  ["deepseek-r1-qwen", QWEN2],
  ["llama-bpe", LLAMA3],
  ["llama3", LLAMA3],
  ["refact", STARCODER],
  ["smollm", STARCODER],
  ["starcoder", STARCODER],
  ["gpt-2", [GPT2]],
]);

/** Merging one word cannot pause, so a longer run of letters, marks or spaces is cut here. */
const LONGEST_RUN = 4096;

export function findPreTokenizer(name: string): PreTokenizer {
  const patterns = PATTERNS.get(name);
  if (!patterns) {
    const known = [...PATTERNS.keys()].join(", ");
    const message = `the pre-tokenizer "${name}" is not supported; use a model with one of ${known}`;
    throw new EngineError("unsupported", message);
  }
  return { patterns: patterns.map(compile), isLlama3: patterns === LLAMA3 };
}

function compile(pattern: string): RegExp {
  const source = pattern
    // JavaScript's own \s takes U+FEFF and leaves out U+0085.
    .replaceAll(String.raw`\s`, String.raw`\p{White_Space}`)
    .replaceAll(String.raw`\S`, String.raw`\P{White_Space}`)
    .replaceAll("+", `{1,${LONGEST_RUN}}`)
    .replaceAll("*", `{0,${LONGEST_RUN}}`);
  return new RegExp(source, "gu");
}

/** Yields the matches and the text between them, in order. */
export function* splitAround(text: string, pattern: RegExp): Generator<string, void> {
  let end = 0;
  for (const { 0: match, index } of text.matchAll(pattern)) {
    if (index > end) yield text.slice(end, index);
    yield match;
    end = index + match.length;
  }
  if (end < text.length) yield text.slice(end);
}

export function* splitWords(text: string, patterns: readonly RegExp[]): Generator<string, void> {
  const [first, ...rest] = patterns;
  for (const piece of splitAround(text, first)) {
    if (rest.length > 0) yield* splitWords(piece, rest);
    else yield piece;
  }
}
