// The chat box. The screen and each request are made from one list of turns, so what is shown is
// what is sent: a question that got no reply leaves the list, and goes back into the box.

import { streamReply } from "./api.js";
import { attach, attached } from "./attachments.js";
import { byId, keep, recall, show } from "./dom.js";
import { onStatus } from "./status.js";
import { TurnView } from "./turn.js";

const prompt = byId("prompt");
const saved = recall("chat") ?? {};

let turns = saved.turns ?? [];
/** The turns that New chat set aside, until the new chat has one of its own. */
let setAside = saved.setAside ?? [];
/** The reply under way: { turn, view, controller, enteredBefore }. */
let running;
/** How many requests the server had taken at the last poll. */
let entered = 0;

const hasText = (turn) => Boolean(turn.reasoning || turn.content);
const count = (value) => value.toLocaleString("en");

prompt.value = saved.draft ?? "";
attach(saved.pictures ?? []);
drawAll();

byId("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  if (!running && (prompt.value.trim() || attached().length > 0))
    void ask(prompt.value, attached());
  prompt.focus();
});
prompt.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId("composer").requestSubmit();
});
// Stop and Send take each other's place, so a double click's second half would land on the other.
for (const id of ["send", "stop"]) {
  byId(id).addEventListener("click", (event) => {
    if (event.detail > 1) event.preventDefault();
    else if (id === "stop") finish("Stopped.");
    prompt.focus();
  });
}
byId("clear").addEventListener("click", () => {
  finish("Stopped.");
  if (turns.length > 0) [setAside, turns] = [turns, []];
  drawAll();
  prompt.focus();
});
byId("undo").addEventListener("click", () => {
  [turns, setAside] = [setAside, []];
  drawAll();
  prompt.focus();
});
addEventListener("pagehide", () => {
  finish("Cut off: the page was left.");
  save();
});
// A hidden tab may be discarded with no further event.
document.addEventListener("visibilitychange", save);

onStatus((status) => {
  entered = status?.requests?.entered ?? entered;
  if (!running || hasText(running.turn)) return;
  running.turn.note = describeWait(status);
  running.view.draw();
});

function describeWait(status) {
  if (status?.state === "loading") return "Waiting for the model to load…";
  const queued = status?.waiting > 0 && status.requests.started <= running.enteredBefore;
  return queued ? "Queued: the model is busy with another request…" : "Waiting for the reply…";
}

function userMessage({ question, pictures = [] }) {
  const parts = pictures.map((url) => ({ type: "image_url", image_url: { url } }));
  const content = parts.length > 0 ? [...parts, { type: "text", text: question }] : question;
  return { role: "user", content };
}

async function ask(question, pictures) {
  const turn = { question, pictures, reasoning: "", content: "", note: describeWait(), cut: false };
  const messages = turns.flatMap((earlier) => [
    userMessage(earlier),
    { role: "assistant", content: earlier.content, reasoning_content: earlier.reasoning },
  ]);
  messages.push(userMessage(turn));
  const view = new TurnView(turn);
  const controller = new AbortController();
  running = { turn, view, controller, enteredBefore: entered };
  turns.push(turn);
  prompt.value = "";
  attach([]);
  byId("turns").append(view.node);
  byId("scroller").scrollTop = 0;
  drawControls();

  let problem;
  try {
    for await (const { choices, usage } of streamReply(messages, controller.signal)) {
      if (controller.signal.aborted) break;
      const { delta, finish_reason } = choices[0] ?? {};
      turn.reasoning += delta?.reasoning_content ?? "";
      turn.content += delta?.content ?? "";
      if (hasText(turn)) turn.note = usage ? describeUsage(usage) : "";
      if (finish_reason === "length") problem = "Cut off at the limit of the reply or the context.";
      view.drawSoon();
    }
  } catch (error) {
    problem = hasText(turn) ? `Cut off. ${error.message}` : error.message;
  }
  if (!controller.signal.aborted) finish(problem);
}

/** Ends the reply under way, if there is one. `problem` says why it is not whole. */
function finish(problem) {
  if (!running) return;
  const { turn, view, controller } = running;
  running = undefined;
  controller.abort();
  if (hasText(turn)) {
    if (problem) Object.assign(turn, { cut: true, note: `${problem} ${turn.note}`.trim() });
    setAside = [];
    view.draw();
    drawControls();
  } else {
    turns.pop();
    view.node.remove();
    prompt.value = [turn.question, prompt.value].filter(Boolean).join("\n");
    attach([...turn.pictures, ...attached()]);
    drawControls(`${problem ?? "The reply was empty."} Your message is back in the box.`);
  }
  save();
}

function describeUsage({ prompt_tokens, prompt_tokens_details, completion_tokens }) {
  const cached = count(prompt_tokens_details.cached_tokens);
  return `${count(prompt_tokens)} prompt tokens (${cached} cached), ${count(completion_tokens)} generated`;
}

function drawAll() {
  byId("turns").replaceChildren(...turns.map((turn) => new TurnView(turn).node));
  drawControls();
  save();
}

function drawControls(notice = "") {
  byId("send").hidden = Boolean(running);
  byId("stop").hidden = !running;
  byId("undo").hidden = setAside.length === 0 || turns.length > 0;
  byId("turns").ariaBusy = String(Boolean(running));
  show("notice", notice);
}

function save() {
  // Should the tab be discarded, the reply under way ends where it stands now.
  const unanswered = running && !hasText(running.turn) ? running.turn : {};
  const asItStands = (turn) =>
    turn === running?.turn ? { ...turn, cut: true, note: "Cut off." } : turn;
  const draft = [unanswered.question, prompt.value].filter(Boolean).join("\n");
  const pictures = [...(unanswered.pictures ?? []), ...attached()];
  if (keep("chat", { turns: turns.filter(hasText).map(asItStands), setAside, draft, pictures }))
    return;
  if (turns.length > 0)
    show("notice", "The browser cannot store this chat: a reload would lose it.");
}
