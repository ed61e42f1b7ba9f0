// Reads a request's JSON within limits that keep the event loop responsive.

import { setImmediate } from "node:timers/promises";
import { parseJson } from "@moraine/engine";
import { ApiError, clientClosed } from "./api-error.ts";

const MAX_DEPTH = 128;
/** Leaves room for the longest context as an array of token ids. */
const MAX_VALUES = 500_000;

export async function readJson(request: Request, maxMib: number): Promise<unknown> {
  const encoding = request.headers.get("content-encoding") ?? "identity";
  if (encoding !== "identity") {
    throw new ApiError("unsupported_encoding", `send the body uncompressed, not as ${encoding}`);
  }
  const text = await readText(request, maxMib);
  // At the size limit each step takes tens of milliseconds, so others get a turn in between.
  checkStructure(text);
  await setImmediate();
  const body = parse(text);
  await setImmediate();
  return body;
}

async function readText(request: Request, maxMib: number): Promise<string> {
  const checkSize = (bytes: number): void => {
    if (bytes <= maxMib * 2 ** 20) return;
    throw new ApiError("request_too_large", `the body is over ${maxMib} MiB; see --max-body-mib`);
  };
  checkSize(Number(request.headers.get("content-length")));

  const decoder = new TextDecoder();
  let text = "";
  let bytes = 0;
  try {
    // Cancelling the body would close the socket before the refusal is written.
    for await (const chunk of request.body?.values({ preventCancel: true }) ?? []) {
      checkSize((bytes += (chunk as Uint8Array).length));
      text += decoder.decode(chunk as Uint8Array, { stream: true });
    }
  } catch (error) {
    throw error instanceof ApiError ? error : clientClosed();
  }
  return text + decoder.decode();
}

function parse(text: string): unknown {
  try {
    return parseJson(text);
  } catch (error) {
    throw new ApiError("invalid_request", `the body is not JSON: ${(error as Error).message}`);
  }
}

/** Runs before parsing, which would take seconds on megabytes of brackets. */
function checkStructure(text: string): void {
  let depth = 0;
  let values = 0;
  for (let at = 0; at < text.length; at++) {
    const character = text[at];
    if (character === '"') {
      at = closingQuote(text, at);
    } else if (character === "]" || character === "}") {
      depth--;
    } else if (character === "[" || character === "{" || character === ",") {
      if (character !== "," && ++depth > MAX_DEPTH) {
        throw new ApiError("invalid_request", `the body nests deeper than ${MAX_DEPTH} levels`);
      }
      if (++values > MAX_VALUES) {
        throw new ApiError("request_too_large", `the body has over ${MAX_VALUES} JSON values`);
      }
    }
  }
}

function closingQuote(text: string, opening: number): number {
  for (let at = opening; (at = text.indexOf('"', at + 1)) >= 0;) {
    let escaped = false;
    for (let back = at - 1; text[back] === "\\"; back--) escaped = !escaped;
    if (!escaped) return at;
  }
  return text.length;
}
