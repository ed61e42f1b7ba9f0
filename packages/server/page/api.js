// Calls to the server, and the box for its key.

import { byId, keep, recall, show } from "./dom.js";

export class Unreachable extends Error {
  message = "The server cannot be reached.";
}

export class KeyRefused extends Error {
  message = "The server needs its API key.";
}

let key = recall("key") ?? "";

byId("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  key = byId("key").value.trim();
  keep("key", key);
  show("key-problem", "");
});

/** Paths are relative, so the page also works where the app is mounted under a prefix. */
async function call(path, init) {
  const offered = key;
  // No server has any other key, and fetch throws on some of them.
  const possible = /^[!-~]+$/.test(offered);
  const headers = { "content-type": "application/json", ...(possible && { "x-api-key": offered }) };
  const response = await fetch(path, { ...init, headers }).catch(unreachable);
  if (response.status === 401) {
    const hint = possible ? "" : " A key has no spaces, curly quotes or accents.";
    if (offered === key) show("key-problem", offered && `That key is wrong.${hint}`);
    byId("key-form").hidden = false;
    throw new KeyRefused();
  }
  if (response.ok) {
    if (byId("key-form").contains(document.activeElement)) byId("prompt").focus();
    byId("key-form").hidden = true;
    return response;
  }
  const message = (await response.json().catch(() => undefined))?.error?.message;
  // Without a message of ours, it is a proxy that speaks for a server that is gone.
  throw message ? new Error(`The server says: ${message}`) : new Unreachable();
}

function unreachable() {
  throw new Unreachable();
}

export async function fetchStatus(signal) {
  return await (await call("status", { signal })).json().catch(unreachable);
}

/** The chunks of a streamed Chat Completions reply. */
export async function* streamReply(messages, signal) {
  const body = JSON.stringify({ messages, stream: true, stream_options: { include_usage: true } });
  const response = await call("v1/chat/completions", { method: "POST", body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let read; !(read = await reader.read().catch(unreachable)).done;) {
    const events = (unread + read.value).split("\n\n");
    unread = events.pop();
    for (const data of events.map((event) => event.slice("data: ".length))) {
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw new Error(`The server says: ${chunk.error.message}`);
      yield chunk;
    }
  }
  unreachable();
}
