// Without a projector an image becomes a line of text, so that an agent can go on.

import type { Message } from "../conversation.ts";

const PLACEHOLDER = { type: "text", text: "[image omitted: this model reads only text]" } as const;

export const HOW_TO_SEE =
  "A picture was left out, since no projector is loaded. If the model has an mmproj file, put it " +
  'beside the model or name it with --mmproj; "moraine pull" fetches it.';

export const hasImage = ({ content }: Message): boolean =>
  typeof content !== "string" && content.some(({ type }) => type === "image");

export function withPlaceholders(message: Message): Message {
  if (typeof message.content === "string") return message;
  const content = message.content.map((part) => (part.type === "image" ? PLACEHOLDER : part));
  return { ...message, content } as Message;
}
