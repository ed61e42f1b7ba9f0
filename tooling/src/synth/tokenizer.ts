// A byte-level BPE vocabulary of any size: the 256 bytes, then lower-case words by length, then the
// special tokens at the same distances from each other as in Qwen's vocabulary.

import type { MetadataEntry } from "@moraine/gguf";
import type { Dims } from "./dims.ts";

const TOKEN_TYPES = { normal: 1, control: 3, userDefined: 4, unused: 5 };

const SPECIALS = new Map([
  [0, "<|endoftext|>"],
  [1, "<|im_start|>"],
  [2, "<|im_end|>"],
  [9, "<|vision_start|>"],
  [10, "<|vision_end|>"],
  [12, "<|image_pad|>"],
  [14, "<tool_call>"],
  [15, "</tool_call>"],
  [24, "<think>"],
  [25, "</think>"],
]);

export const FEWEST_SPECIALS = Math.max(...SPECIALS.keys()) + 1;

const LETTERS = "abcdefghijklmnopqrstuvwxyz";

const CHATML = [
  "{% for turn in messages %}",
  "{{ '<|im_start|>' + turn.role + '\\n' + turn.content + '<|im_end|>\\n' }}",
  "{% endfor %}",
  "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}",
].join("");

export function specialIds({ vocab, specials }: Dims) {
  const endOfText = vocab - specials;
  return { endOfText, endOfTurn: endOfText + 2, image: endOfText + 12 };
}

/** GPT-2's alphabet: a visible byte stands for itself, the others for the code points from 256 on. */
function byteTokens(): string[] {
  let next = 256;
  return Array.from({ length: 256 }, (_, byte) => {
    const isVisible = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte !== 0xad);
    return String.fromCodePoint(isVisible ? byte : next++);
  });
}

export function tokenizerMetadata(dims: Dims, pre: string): Record<string, MetadataEntry> {
  const { endOfText, endOfTurn } = specialIds(dims);
  const tokens = byteTokens();
  const merges: string[] = [];
  const words = [tokens[0x20], ...LETTERS.split("")];
  for (let stem = 0; tokens.length < endOfText; stem++) {
    for (const letter of LETTERS.slice(0, endOfText - tokens.length)) {
      merges.push(`${words[stem]} ${letter}`);
      words.push(words[stem] + letter);
      tokens.push(words[stem] + letter);
    }
  }

  const types = tokens.map(() => TOKEN_TYPES.normal);
  for (let id = endOfText; id < dims.vocab; id++) {
    const text = SPECIALS.get(id - endOfText);
    tokens.push(text ?? `[PAD${id}]`);
    if (!text) types.push(TOKEN_TYPES.unused);
    else types.push(text.startsWith("<|") ? TOKEN_TYPES.control : TOKEN_TYPES.userDefined);
  }

  return {
    "tokenizer.ggml.model": { kind: "string", value: "gpt2" },
    "tokenizer.ggml.pre": { kind: "string", value: pre },
    "tokenizer.ggml.tokens": { kind: "string", value: tokens },
    "tokenizer.ggml.token_type": { kind: "i32", value: types },
    "tokenizer.ggml.merges": { kind: "string", value: merges },
    "tokenizer.ggml.bos_token_id": { kind: "u32", value: endOfText },
    "tokenizer.ggml.padding_token_id": { kind: "u32", value: endOfText },
    "tokenizer.ggml.eos_token_id": { kind: "u32", value: endOfTurn },
    "tokenizer.ggml.add_bos_token": { kind: "bool", value: false },
    "tokenizer.chat_template": { kind: "string", value: CHATML },
  };
}
