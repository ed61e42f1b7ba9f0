// Granite 3: a JSON list of calls after a marker.

import { CALL_LIST_OPEN, CALL_OPEN } from "../markup.ts";
import type { Dialect } from "./dialect.ts";
import { readCallObject } from "./json-call.ts";

const LIST_START = '[{"name":';

export const granite: Dialect = {
  recognises: (template) => template.includes(CALL_LIST_OPEN),
  endTokens: ["<|end_of_text|>", "<|im_end|>"],
  form: "json",
  // Granite's template shows the first marker, but the models often write the second.
  openers: [CALL_LIST_OPEN, CALL_OPEN],
  callStart: LIST_START,

  *readCalls(context, opener, isInProse) {
    const { cursor, allowsParallel } = context;
    const onlyFor = isInProse && opener === CALL_OPEN ? ["[", "{"] : undefined;
    cursor.expect({ exact: [LIST_START], spaced: true, onlyFor }, opener.length);
    let start = yield* cursor.matchSpaced(["["], opener.length);
    let found = false;
    while (start !== undefined) {
      const outcome = yield* readCallObject(context, start, false);
      if (outcome !== "whole") return found || outcome === "cut off";
      found = true;
      yield* context.endCall("}");
      cursor.expect({
        exact: allowsParallel ? [","] : [],
        leads: ["]"],
        spaced: true,
        mayEnd: true,
      });
      start = yield* cursor.matchSpaced([","]);
    }
    if (found) yield* cursor.takeCloser("]");
    return found;
  },

  printCalls(calls) {
    const objects = calls.map(
      (call) => `{"name": ${JSON.stringify(call.name)}, "arguments": ${call.arguments || "{}"}}`,
    );
    return [CALL_LIST_OPEN, `[${objects.join(", ")}]`];
  },
};
