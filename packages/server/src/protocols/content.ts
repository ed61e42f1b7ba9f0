// A message's content, from any protocol's parts to the texts and images that the model reads.

import type { Content, ImagePart, TextPart } from "@moraine/engine";
import { z } from "zod";
import { listOf, maybe, variants } from "./schema.ts";

export function textPart(text: string): TextPart {
  return { type: "text", text };
}

/** Stands in for a file, a sound, or an image in a message that can have none. */
export function placeholder(type: string): TextPart {
  return textPart(`[${type.replace(/^input_|_url$/, "")} omitted: this model reads only text]`);
}

export function joinTexts(texts: readonly (string | undefined)[]): string {
  return texts.filter(Boolean).join("\n");
}

export function joinContent(pieces: readonly (ImagePart | string | undefined)[]): Content {
  if (pieces.every((piece) => typeof piece !== "object")) return joinTexts(pieces);
  return pieces.flatMap((piece) =>
    typeof piece === "object" ? piece : piece ? textPart(piece) : [],
  );
}

/** The engine refuses any URL but a `data:` one, and so too an image that has none. */
export function imagePart(url = ""): ImagePart {
  return { type: "image", data: url };
}

const textParts = [
  z.object({
    type: z.literal(["text", "input_text", "output_text", "reasoning_text", "summary_text"]),
    text: z.string(),
  }),
  z.object({ type: z.literal("refusal"), refusal: z.string() }),
] as const;

const image = z.object({
  type: z.literal(["image_url", "input_image"]),
  image_url: maybe(
    z.union([z.string(), z.object({ url: z.string() }).transform(({ url }) => url)]),
  ),
});

function textOf(given: { type: string; text?: string; refusal?: string }): string | undefined {
  return given.refusal ?? given.text;
}

/** A string, or a list of OpenAI's parts, as one text. */
export const text = listOf(variants(textParts, placeholder).transform(textOf), textPart).transform(
  joinTexts,
);

/** The same with its images, for a user's message or a tool's result. */
export const content = listOf(
  variants([...textParts, image], placeholder).transform((given) =>
    given.type === "image_url" || given.type === "input_image"
      ? imagePart(given.image_url)
      : textOf(given),
  ),
  textPart,
).transform(joinContent);

/** For a role that takes no images. */
export function withoutImages(given: Content): string {
  if (typeof given === "string") return given;
  return joinTexts(
    given.map((part) => (part.type === "text" ? part : placeholder(part.type)).text),
  );
}
