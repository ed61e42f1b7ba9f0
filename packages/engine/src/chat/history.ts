// Puts a conversation as clients send it into the shape that every chat template accepts.

import { EngineError } from "../errors.ts";
import type { AssistantMessage, Message, ToolMessage } from "./conversation.ts";

/** Claude Code starts its system text with a stamp that differs between conversations. */
const BILLING_STAMP = /^x-anthropic-billing-header:(?:(?: *[\w.-]+=[^;\s]*;?)+|.*)\s*/;

/** The result has at most one system message, which comes first. */
export function normaliseHistory(messages: readonly Message[]): Message[] {
  const system: string[] = [];
  const turns: Message[] = [];
  for (const message of messages) {
    if (message.role === "assistant") turns.push(splitReasoning(message));
    else if (message.role === "user" || message.role === "tool") turns.push(message);
    // Moving a late one to the top would change the prompt's start, and lose what is cached.
    else if (turns.length > 0) turns.push({ role: "user", content: message.content });
    else system.push(message.content.replace(BILLING_STAMP, ""));
  }
  orderToolResults(turns);
  const content = system.filter(Boolean).join("\n\n");
  return content ? [{ role: "system", content }, ...turns] : turns;
}

/** Removes the last message, which the reply is to continue. Its reasoning may be unfinished too. */
export function takeUnfinished(history: Message[]): AssistantMessage {
  const last = history.pop();
  if (last?.role !== "assistant" || last.toolCalls?.length) {
    const message = "only a last message from the assistant, without tool calls, can be continued";
    throw new EngineError("invalid-input", message);
  }
  const opener = !last.reasoning && /^\s*<think>\n?/.exec(last.content);
  if (!opener) return { ...last, reasoning: last.reasoning || undefined };
  return { role: "assistant", reasoning: last.content.slice(opener[0].length), content: "" };
}

function splitReasoning(message: AssistantMessage): AssistantMessage {
  const match = !message.reasoning && /^\s*<think>(.*?)<\/think>\n*/s.exec(message.content);
  if (!match) return message;
  return {
    ...message,
    reasoning: match[1].trim(),
    content: message.content.slice(match[0].length),
  };
}

/** Templates print no ids, so only its place ties a result to its call. */
function orderToolResults(turns: Message[]): void {
  turns.forEach((turn, index) => {
    if (turn.role !== "assistant" || !turn.toolCalls) return;
    const places = new Map<string | undefined, number>(turn.toolCalls.map(({ id }, i) => [id, i]));
    const place = ({ toolCallId }: ToolMessage) => places.get(toolCallId) ?? places.size;
    const results: ToolMessage[] = [];
    for (let next; (next = turns[index + 1 + results.length])?.role === "tool";) results.push(next);
    results.sort((a, b) => place(a) - place(b));
    results.forEach((result, i) => (turns[index + 1 + i] = result));
  });
}
