// A message's content, from any protocol's parts to the one text that the model reads.

import { z } from "zod";
import { listOf, variants } from "./schema.ts";

export function textPart(text: string): { type: "text"; text: string } {
  return { type: "text", text };
}

/** Stands in for an image, a file or a sound. */
export function placeholder(type: string): { type: "text"; text: string } {
  return textPart(`[${type.replace(/^input_|_url$/, "")} omitted: this model reads only text]`);
}

export function joinTexts(texts: readonly (string | undefined)[]): string {
  return texts.filter(Boolean).join("\n");
}

const part = variants(
  [
    z.object({
      type: z.literal(["text", "input_text", "output_text", "reasoning_text", "summary_text"]),
      text: z.string(),
    }),
    z.object({ type: z.literal("refusal"), refusal: z.string() }),
  ],
  placeholder,
).transform((given) => {
  if (given.type === "refusal") return given.refusal;
  return "text" in given ? given.text : undefined;
});

/** A string, or any protocol's list of parts, as one text. */
export const text = listOf(part, textPart).transform(joinTexts);
