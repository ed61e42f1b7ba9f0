// The chat box: one conversation, streamed through Chat Completions.

import { call, element } from "./common.js";

const [turns, composer, prompt, send, stop, clear] = [
  "turns",
  "composer",
  "prompt",
  "send",
  "stop",
  "clear",
].map((id) => document.getElementById(id));

let messages = [];
let running;

composer.addEventListener("submit", (event) => {
  event.preventDefault();
  if (!running && prompt.value.trim()) void ask(prompt.value);
});
prompt.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  composer.requestSubmit();
});
stop.addEventListener("click", () => running?.abort());
clear.addEventListener("click", () => {
  running?.abort();
  messages = [];
  turns.replaceChildren();
});

async function ask(question) {
  const history = messages;
  const asked = { role: "user", content: question };
  const [reasoning, content, note] = [new Text(), new Text(), element("note")];
  const answer = element(
    "assistant",
    element("reasoning", reasoning),
    element("content", content),
    note,
  );
  turns.append(element("user", question), answer);
  answer.scrollIntoView({ block: "nearest" });
  prompt.value = "";
  setRunning(new AbortController());
  try {
    for await (const { choices, usage } of chunks([...history, asked], running.signal)) {
      const delta = choices[0]?.delta;
      if (delta?.reasoning_content) reasoning.appendData(delta.reasoning_content);
      if (delta?.content) content.appendData(delta.content);
      if (usage) note.textContent = describeUsage(usage);
    }
  } catch (error) {
    note.textContent = running.signal.aborted ? "stopped" : error.message;
    note.classList.toggle("error", !running.signal.aborted);
  }
  if (reasoning.data || content.data) {
    const reply = { content: content.data, reasoning_content: reasoning.data };
    history.push(asked, { role: "assistant", ...reply });
  } else if (note.classList.contains("error")) {
    prompt.value ||= question;
  }
  setRunning(undefined);
}

function setRunning(controller) {
  running = controller;
  send.hidden = Boolean(controller);
  stop.hidden = !controller;
}

function describeUsage(usage) {
  const cached = usage.prompt_tokens_details.cached_tokens;
  return `${usage.prompt_tokens} prompt tokens (${cached} cached), ${usage.completion_tokens} generated`;
}

async function* chunks(conversation, signal) {
  const request = { messages: conversation, stream: true, stream_options: { include_usage: true } };
  const body = JSON.stringify(request);
  const response = await call("v1/chat/completions", { method: "POST", body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let read; !(read = await reader.read()).done;) {
    const events = (unread + read.value).split("\n\n");
    unread = events.pop();
    for (const data of events.map((event) => event.slice("data: ".length))) {
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
  throw new Error("the connection was lost");
}
