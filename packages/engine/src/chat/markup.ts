// The tags that models write around reasoning and tool calls.

export const THINK_OPEN = "<think>";
export const THINK_CLOSE = "</think>";
/** As models write it between their reasoning and their answer. */
export const END_OF_THINKING = `\n${THINK_CLOSE}\n\n`;
export const CALL_OPEN = "<tool_call>";
export const CALL_CLOSE = "</tool_call>";
export const CALL_LIST_OPEN = "<|tool_call|>";
export const FUNCTION_OPEN = "<function=";
export const FUNCTION_CLOSE = "</function>";
export const PARAMETER_OPEN = "<parameter=";
export const PARAMETER_CLOSE = "</parameter>";

/** Whether a reply starts inside reasoning, may open it itself, or has none. */
export type ThinkingState = "open" | "optional" | "none";
