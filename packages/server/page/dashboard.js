// The live half of the page: the server's state, its rates, the memory plan and the map of experts.

import { KeyRefused } from "./api.js";
import { byId, element, show } from "./dom.js";
import { onStatus } from "./status.js";

const PLACES = { vram: "VRAM", ram: "RAM", file: "Mapped file" };
const PHASES = { checking: "Checking", downloading: "Downloading", loading: "Loading" };

const count = (value) => Math.round(value).toLocaleString("en");
const rate = (value) => (value >= 100 ? count(value) : value ? value.toFixed(1) : "–");
const sum = (entries) => entries.reduce((total, { bytes }) => total + bytes, 0);

function size(bytes) {
  const power = Math.max(1, Math.min(3, Math.floor(Math.log2(bytes) / 10)));
  return `${(bytes / 1024 ** power).toFixed(1)} ${["KiB", "MiB", "GiB"][power - 1]}`;
}

function describeState({ state, running, prompt }) {
  if (state !== "loaded") return state;
  if (!running) return "idle";
  if (prompt.done >= prompt.total) return "generating";
  return `reading the prompt: ${count(prompt.done)} of ${count(prompt.total)} tokens`;
}

function showFigures({ waiting, rates, hitRate }) {
  show("waiting", waiting);
  show("prompt-rate", rate(rates.prompt));
  show("decode-rate", rate(rates.decode));
  show("hit-rate", hitRate === null ? "–" : `${(100 * hitRate).toFixed(1)}%`);
}

/** With a `progress`, the banner has a bar. A problem is in the colour of errors. */
function showBanner(text, { progress, problem = false } = {}) {
  show("banner-text", text);
  byId("banner").hidden = !text;
  byId("banner").classList.toggle("problem", problem);
  byId("progress").hidden = !progress;
  if (progress?.total > 0) byId("progress").value = progress.done / progress.total;
  else byId("progress").removeAttribute("value");
}

/** One hue for each use of memory, wherever it is. Neighbours are far apart on the wheel. */
function coloursOf(plan) {
  const entries = Object.keys(PLACES).flatMap((place) => plan[place]);
  const names = [...new Set(entries.toSorted((a, b) => b.bytes - a.bytes).map(({ name }) => name))];
  const colour = (at) => `oklch(${[62, 76, 50][at % 3]}% 0.13 ${(260 + 137.5 * at) % 360})`;
  return new Map(names.map((name, at) => [name, colour(at)]));
}

function showPlan(plan) {
  const places = Object.keys(PLACES).filter((place) => sum(plan[place]) > 0);
  const colours = coloursOf(plan);
  const largest = Math.max(...places.map((place) => sum(plan[place])));
  const rows = places.map((place) => {
    const entries = plan[place]
      .filter(({ bytes }) => bytes > 0)
      .toSorted((a, b) => b.bytes - a.bytes);
    const [bar, legend] = [element("bar"), element("legend")];
    bar.style.width = `${(100 * sum(entries)) / largest}%`;
    for (const { name, bytes } of entries) {
      const [segment, label] = [element(""), element("", `${name} ${size(bytes)}`)];
      segment.style.flexGrow = bytes;
      for (const { style } of [segment, label]) style.setProperty("--colour", colours.get(name));
      bar.append(segment);
      legend.append(label);
    }
    return element("", `${PLACES[place]}: ${size(sum(entries))}`, bar, legend);
  });
  byId("plan").replaceChildren(...rows);
}

function showExperts({ layers, experts, inSlot }, plan) {
  const canvas = byId("experts");
  canvas.hidden = byId("experts-key").hidden = plan.slots === 0;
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
  const [near, far] =
    plan.device === "cuda" ? ["in VRAM", "in RAM or the file"] : ["in a cache slot", "elsewhere"];
  show("experts-near", `${count(resident)} ${near}`);
  show("experts-far", `${count(flags.length - resident)} ${far}`);
  show("experts-caption", `${layers} layers from top to bottom, ${experts} experts across.`);
}

/** No figure stays on the screen while there is no server, or no model, behind it. */
function showNoFigures(state) {
  show("state", state);
  for (const id of ["waiting", "prompt-rate", "decode-rate", "hit-rate"]) show(id, "–");
  byId("memory").hidden = true;
}

let shownPlan;

onStatus((status, error) => {
  if (error instanceof KeyRefused) {
    showNoFigures("needs its API key");
    return showBanner("");
  }
  if (error) {
    showNoFigures("not connected");
    return showBanner(`${error.message} Trying again…`, { problem: true });
  }
  if (status.state === "starting") {
    const { progress } = status;
    show("model", "");
    showNoFigures("starting");
    const share = progress.total > 0 ? `: ${size(progress.done)} of ${size(progress.total)}` : "…";
    return showBanner(`${PHASES[progress.phase]} the model${share}`, { progress });
  }

  const { model, plan, state } = status;
  const context = `context of ${count(plan.contextLength)} tokens`;
  show("model", `${model} · ${plan.device.toUpperCase()} · ${context}`);
  show("state", describeState(status));
  showFigures(status);
  byId("memory").hidden = state !== "loaded";
  if (state === "loading") return showBanner("Loading the model again…", { progress: {} });
  if (state === "unloaded") return showBanner("The model is unloaded. The next request loads it.");
  showBanner("");
  if (JSON.stringify(plan) !== shownPlan) showPlan(plan);
  shownPlan = JSON.stringify(plan);
  showExperts(status.expertMap, plan);
});
