// The live half of the page: rates, the memory plan and the map of experts, polled from /status.

import { call, element } from "./common.js";

const POLL_MILLISECONDS = 500;
const PLACES = { vram: "VRAM", ram: "RAM", file: "Mapped file" };
const COLOURS = [
  "#2a8fab",
  "#e0a030",
  "#7a68b8",
  "#4f9d69",
  "#d0654f",
  "#8a949c",
  "#c873a8",
  "#a0a83c",
];

const show = (id, text) => (document.getElementById(id).textContent = text);
const count = (value) => Math.round(value).toLocaleString("en");
const rate = (value) => (value >= 100 ? count(value) : value ? value.toFixed(1) : "–");
const sum = (entries) => entries.reduce((total, { bytes }) => total + bytes, 0);

function size(bytes) {
  const power = Math.max(1, Math.min(3, Math.floor(Math.log2(bytes) / 10)));
  return `${(bytes / 1024 ** power).toFixed(1)} ${["KiB", "MiB", "GiB"][power - 1]}`;
}

function showFigures(now, before = now) {
  const { running, waiting, prompt } = now;
  const reading = running && prompt.done < prompt.total;
  const progress = `reading the prompt: ${count(prompt.done)} of ${count(prompt.total)} tokens`;
  show("state", reading ? progress : running ? "generating" : "idle");
  show("waiting", waiting);
  show("prompt-rate", rate(now.rates.prompt));
  show("decode-rate", rate(now.rates.decode));

  // Since the last poll; while nothing runs, the last figure stays.
  const since = before === now ? { hits: 0, misses: 0 } : before.cache;
  const hits = now.cache.hits - since.hits;
  const reads = hits + now.cache.misses - since.misses;
  if (reads > 0) show("hit-rate", `${((100 * hits) / reads).toFixed(1)}%`);
}

function showPlan(plan) {
  const places = Object.keys(PLACES).filter((place) => sum(plan[place]) > 0);
  const largest = Math.max(...places.map((place) => sum(plan[place])));
  const rows = places.map((place) => {
    const entries = plan[place]
      .filter(({ bytes }) => bytes > 0)
      .toSorted((a, b) => b.bytes - a.bytes);
    const [bar, legend] = [element("bar"), element("legend")];
    bar.style.width = `${(100 * sum(entries)) / largest}%`;
    for (const [index, { name, bytes }] of entries.entries()) {
      const [segment, label] = [element(""), element("", `${name} ${size(bytes)}`)];
      segment.style.flexGrow = bytes;
      for (const { style } of [segment, label])
        style.setProperty("--colour", COLOURS[index % COLOURS.length]);
      bar.append(segment);
      legend.append(label);
    }
    return element("", `${PLACES[place]}: ${size(sum(entries))}`, bar, legend);
  });
  document.getElementById("plan").replaceChildren(...rows);
}

function showExperts({ layers, experts, inSlot }, plan) {
  const canvas = document.getElementById("experts");
  canvas.hidden = plan.slots === 0;
  if (canvas.hidden) {
    const reason =
      plan.experts > 0
        ? "There is no cache: experts are read in place."
        : "This model has no experts.";
    return show("experts-caption", reason);
  }
  const flags = atob(inSlot);
  Object.assign(canvas, { width: experts, height: layers });
  const context = canvas.getContext("2d");
  context.fillStyle = getComputedStyle(canvas).color;
  let resident = 0;
  for (let index = 0; index < flags.length; index++) {
    if (flags[index] === "\0") continue;
    context.fillRect(index % experts, Math.floor(index / experts), 1, 1);
    resident++;
  }
  const where = plan.device === "cuda" ? "are in VRAM" : "have a slot (in RAM: this is the CPU)";
  const axes = `${layers} layers from top to bottom, ${experts} experts across`;
  show("experts-caption", `${count(resident)} of ${count(flags.length)} ${where}. ${axes}.`);
}

let previous;

async function poll() {
  const status = await (await call("status")).json();
  const { model, plan } = status;
  if (JSON.stringify(plan) !== JSON.stringify(previous?.plan)) showPlan(plan);
  show(
    "model",
    `${model} · ${plan.device.toUpperCase()} · context of ${count(plan.contextLength)} tokens`,
  );
  showFigures(status, previous);
  showExperts(status.expertMap, plan);
  previous = status;
}

for (;;) {
  if (!document.hidden) await poll().catch((error) => show("state", error.message));
  await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
}
