// The one conversation model that every protocol maps onto. Rendering and parsing live beside it.

/** A JSON Schema. One that came from `parseJson` keeps its key order and number spelling. */
export type JsonSchema = Readonly<Record<string, unknown>>;

export interface Tool {
  name: string;
  description?: string;
  parameters?: JsonSchema;
  /**
   * Calls keep to `parameters` either way. With this, a keyword that cannot be enforced refuses the
   * request, and each call is validated. Without it, such a keyword is passed over.
   */
  strict?: boolean;
  /**
   * Leaves it out of the list at the prompt's start, so that adding it loses nothing that is
   * cached. Describe it in a message instead. If all tools are deferred, all are listed.
   */
  deferred?: boolean;
}

export interface ToolCall {
  id: string;
  name: string;
  /** A JSON object, as text. */
  arguments: string;
}

/** Leading ones merge into one system turn. A later one becomes user text where it stands. */
export interface SystemMessage {
  role: "system" | "developer";
  content: string;
}

export interface TextPart {
  type: "text";
  text: string;
}

/** Without a projector, the model reads a placeholder. */
export interface ImagePart {
  type: "image";
  /** A PNG, JPEG, WebP or GIF file: its bytes, or a `data:` URL. No other URL is opened. */
  data: Uint8Array | string;
}

/** Neighbouring texts are joined by a newline. */
export type Content = string | readonly (TextPart | ImagePart)[];

export interface UserMessage {
  role: "user";
  content: Content;
}

export interface AssistantMessage {
  role: "assistant";
  /** Without `reasoning`, a leading `<think>…</think>` is taken as the reasoning. */
  content: string;
  reasoning?: string;
  toolCalls?: readonly ToolCall[];
}

/** Adjacent results are put in the order of their calls. */
export interface ToolMessage {
  role: "tool";
  content: Content;
  toolCallId?: string;
}

export type Message = SystemMessage | UserMessage | AssistantMessage | ToolMessage;

/** Mapped to the nearest level that the model's template knows. */
export type ReasoningEffort = "none" | "minimal" | "low" | "medium" | "high" | "xhigh" | "max";

/** Everything that decides a chat prompt's tokens. */
export interface Conversation {
  messages: readonly Message[];
  tools?: readonly Tool[];
  /** The reply goes on from the last message, which must be the assistant's, and does not repeat it. */
  continueLastMessage?: boolean;
  /** Default: off with the effort "none", on with any other, and otherwise the template's. */
  thinking?: boolean;
  reasoningEffort?: ReasoningEffort;
  /**
   * More variables for the template, such as `preserve_thinking`. `enable_thinking` and
   * `reasoning_effort` here count as the two fields above, which outrank them.
   */
  templateVariables?: Readonly<Record<string, unknown>>;
}
