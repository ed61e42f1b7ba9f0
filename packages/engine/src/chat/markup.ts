// The tags that models write around reasoning and tool calls.

export const THINK_OPEN = "<think>";
export const THINK_CLOSE = "</think>";
export const CALL_OPEN = "<tool_call>";
export const CALL_CLOSE = "</tool_call>";
export const CALL_LIST_OPEN = "<|tool_call|>";
export const FUNCTION_OPEN = "<function=";
export const FUNCTION_CLOSE = "</function>";
export const PARAMETER_OPEN = "<parameter=";
export const PARAMETER_CLOSE = "</parameter>";

/** Qwen's XML, one JSON object in each pair of tags, or Granite's list of such objects. */
export type CallForm = "xml" | "json" | "list";

/** Whether a reply starts inside reasoning, may open it itself, or has none. */
export type ThinkingState = "open" | "optional" | "none";
