// One JSON object in each pair of <tool_call> tags, as in Hermes, Qwen2.5 and Qwen3.

import { CALL_CLOSE, CALL_OPEN } from "../markup.ts";
import type { Dialect } from "./dialect.ts";
import { readCallObject } from "./json-call.ts";

export const hermes: Dialect = {
  recognises: () => true,
  endTokens: [
    "<|im_end|>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end|>",
    "<end_of_turn>",
  ],
  form: "json",
  openers: [CALL_OPEN],
  callStart: '{"name":',

  *readCalls(context, opener, isInProse) {
    const { cursor } = context;
    const outcome = yield* readCallObject(context, opener.length, isInProse);
    if (outcome !== "whole") return outcome === "cut off";
    cursor.expect({ leads: [CALL_CLOSE], spaced: true, mayEnd: true });
    if (yield* cursor.takeCloser(CALL_CLOSE)) yield* context.endCall("}");
    return true;
  },
};
