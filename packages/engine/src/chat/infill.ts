// Filling in the middle of a file: the tokens that code models have for it, and their prompt.

import { EngineError } from "../errors.ts";
import type { Tokenizer } from "../text/tokenizer.ts";
import type { Vocabulary } from "../text/vocabulary.ts";
import type { CompletionRequest } from "./request.ts";

/** Each role as GGUF names it, and its tokens in Qwen and in StarCoder's heirs. */
const NAMES = {
  fim_pre: ["<|fim_prefix|>", "<fim_prefix>"],
  fim_suf: ["<|fim_suffix|>", "<fim_suffix>"],
  fim_mid: ["<|fim_middle|>", "<fim_middle>"],
  fim_pad: ["<|fim_pad|>", "<fim_pad>"],
  fim_rep: ["<|repo_name|>", "<reponame>"],
  fim_sep: ["<|file_sep|>", "<file_sep>"],
};

function tokenFor(vocabulary: Vocabulary, role: keyof typeof NAMES): number | undefined {
  return vocabulary.withRole(role) ?? vocabulary.named(NAMES[role])[0];
}

/** After one of these, a model would go on with some other file. */
export function fileEndTokens(vocabulary: Vocabulary): number[] {
  return (["fim_pad", "fim_rep", "fim_sep"] as const).flatMap((r) => tokenFor(vocabulary, r) ?? []);
}

export async function infillPrompt(
  tokenizer: Tokenizer,
  { prompt, suffix = "", files = [], signal }: CompletionRequest,
  limit: number,
): Promise<number[]> {
  const roles = ["fim_pre", "fim_suf", "fim_mid", "fim_sep"] as const;
  const [before, after, middle, separator] = roles.map((r) => tokenFor(tokenizer.vocabulary, r));
  if (before === undefined || after === undefined || middle === undefined)
    throw new EngineError("unsupported", "the model has no tokens for filling in the middle");
  const encode = async (text: string) => {
    const tokens = await tokenizer.encodePlain(text, { signal, limit });
    limit -= tokens.length;
    return tokens;
  };

  // The other files come first, so that they stay cached while the user types.
  const pieces: (readonly number[])[] = [];
  const newFile = separator === undefined ? [] : [separator];
  for (const { name, text } of files) pieces.push(newFile, await encode(`${name}\n${text}\n`));
  if (files.length > 0) pieces.push(newFile);
  pieces.push([before], typeof prompt === "string" ? await encode(prompt) : prompt);
  pieces.push([after], await encode(suffix), [middle]);
  return tokenizer.withStart(pieces.flat());
}
