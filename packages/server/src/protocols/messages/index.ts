import type { Protocol } from "../contract.ts";
import { readMessagesRequest } from "./request.ts";
import { MessagesWriter } from "./writer.ts";

export const messages: Protocol = (json, model) => {
  const { stream, request } = readMessagesRequest(json);
  return {
    stream,
    writer: new MessagesWriter(model, request.thinking !== false),
    start: async (engine, hooks) => [await engine.chat({ ...request, ...hooks })],
  };
};
