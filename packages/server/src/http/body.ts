// Reads a request's JSON within limits that keep the event loop responsive.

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
  const text = new TextDecoder().decode(await readBytes(request, maxMib));
  checkStructure(text);
  try {
    return parseJson(text);
  } catch (error) {
    throw new ApiError("invalid_request", `the body is not JSON: ${(error as Error).message}`);
  }
}

async function readBytes(request: Request, maxMib: number): Promise<Uint8Array> {
  const checkSize = (bytes: number): void => {
    if (bytes <= maxMib * 2 ** 20) return;
    throw new ApiError("request_too_large", `the body is over ${maxMib} MiB; see --max-body-mib`);
  };
  checkSize(Number(request.headers.get("content-length")));

  const chunks: Uint8Array[] = [];
  let bytes = 0;
  try {
    // Cancelling the body would close the socket before the refusal is written.
    for await (const chunk of request.body?.values({ preventCancel: true }) ?? []) {
      chunks.push(chunk as Uint8Array);
      checkSize((bytes += (chunk as Uint8Array).length));
    }
  } catch (error) {
    throw error instanceof ApiError ? error : clientClosed();
  }
  return Buffer.concat(chunks);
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
