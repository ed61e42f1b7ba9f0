// What a model file says about text: its tokenizer and its chat template.

import { EngineError } from "../errors.ts";
import { Tokenizer } from "../text/tokenizer.ts";
import { type Metadata, readString } from "../text/vocabulary.ts";
import { ChatTemplate } from "./template.ts";

export interface Language {
  readonly metadata: Metadata;
  readonly tokenizer: Tokenizer;
  readonly template: ChatTemplate | undefined;
}

/** Undefined if the file has no tokenizer. `chatTemplate` replaces the file's own. */
export async function loadLanguage(
  metadata: Metadata,
  { chatTemplate, signal }: { chatTemplate?: string; signal?: AbortSignal } = {},
): Promise<Language | undefined> {
  if (
    chatTemplate !== undefined &&
    (typeof chatTemplate !== "string" || !/{[{%]/.test(chatTemplate))
  )
    throw new EngineError("invalid-option", "the chat template given for it is not Jinja source");
  const tokenizer = await Tokenizer.load(metadata, signal);
  if (!tokenizer) return undefined;
  const source = chatTemplate ?? readString(metadata, "tokenizer.chat_template");
  try {
    const template = source === undefined ? undefined : new ChatTemplate(source, tokenizer);
    return { metadata, tokenizer, template };
  } catch (error) {
    const problem = `cannot be used: ${(error as Error).message}`;
    throw chatTemplate === undefined
      ? new EngineError(
          "unsupported",
          `its chat template ${problem}; replace it with --chat-template-file`,
        )
      : new EngineError("invalid-option", `the chat template given for it ${problem}`);
  }
}
