// A dialect is how a family of models writes tool calls and ends its turn. To add a family, write
// one, and list it in index.ts.

import type { ToolCall } from "../conversation.ts";
import type { Cursor, Reading } from "../parser/cursor.ts";
import type { ReplyWriter } from "../parser/reply-writer.ts";
import type { CallForm, Parameters } from "../schema/prepare.ts";

/** What a dialect reads calls with. */
export interface CallContext {
  readonly cursor: Cursor;
  readonly writer: ReplyWriter;
  /** The tools that may be called. */
  readonly names: readonly string[];
  readonly allowsParallel: boolean;
  parametersOf(name: string): Reading<Parameters>;
  /** Checks the open call, and ends it with the rest of its arguments, or else fails the reply. */
  endCall(rest: string): Reading;
}

export interface Dialect {
  /** Whether a chat template is one of this family's. */
  recognises(template: string): boolean;
  /** Names of tokens that end a turn, besides those that the file names. */
  readonly endTokens: readonly string[];
  readonly form: CallForm;
  /** The markers at which a call may start. A call that is forced starts with the first. */
  readonly openers: readonly string[];
  /** In JSON, what comes after an opener. One token can hold the opener's end and a start of this. */
  readonly callStart?: string;
  /**
   * Reads the calls that start at an opener, and tells the cursor at each step what may follow.
   * False, with nothing taken, if none does. An opener within a line of text may be mere prose.
   */
  readCalls(context: CallContext, opener: string, isInProse: boolean): Reading<boolean>;
  /** For a template that prints no calls: the marker and the text that stand for them in a message. */
  readonly printCalls?: (calls: readonly ToolCall[]) => [marker: string, text: string];
}
