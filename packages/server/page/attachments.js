// The pictures that wait to go with the next message, as data: URLs. They come by paste or by drop.

import { byId, element, show } from "./dom.js";
import { onStatus } from "./status.js";

const TYPES = ["image/png", "image/jpeg", "image/webp", "image/gif"];

let waiting = [];
let isBlind = false;

export const attached = () => waiting;

export function attach(pictures) {
  waiting = pictures;
  byId("attachments").replaceChildren(...waiting.map(removable));
}

export function thumbnail(url, index) {
  return Object.assign(new Image(), { src: url, alt: `Picture ${index + 1}` });
}

function removable(url, index) {
  const button = Object.assign(document.createElement("button"), {
    type: "button",
    textContent: "×",
  });
  button.ariaLabel = `Remove picture ${index + 1}`;
  button.addEventListener("click", () => attach(waiting.toSpliced(index, 1)));
  return element("attachment", thumbnail(url, index), button);
}

function urlOf(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.addEventListener("load", () => resolve(reader.result));
    reader.addEventListener("error", () => reject(new Error(`${file.name} cannot be read.`)));
    reader.readAsDataURL(file);
  });
}

async function take(files) {
  if (isBlind) throw new Error("This model has no image projector, so it cannot read pictures.");
  const other = files.find(({ type }) => !TYPES.includes(type));
  if (other) throw new Error(`${other.name} is not a PNG, JPEG, WebP or GIF picture.`);
  const urls = await Promise.all(files.map(urlOf));
  attach([...waiting, ...urls]);
}

function receive(event, { files }) {
  if (files.length === 0) return;
  event.preventDefault();
  take([...files]).then(
    () => show("notice", ""),
    (error) => show("notice", error.message),
  );
}

onStatus((status) => {
  if (status?.plan) isBlind = status.plan.imageMaxTokens === 0;
});
// A spreadsheet's cells are copied both as text and as a picture, and the text is what is meant.
addEventListener("paste", (event) => {
  if (!event.clipboardData.types.includes("text/plain")) receive(event, event.clipboardData);
});
addEventListener("drop", (event) => receive(event, event.dataTransfer));
addEventListener("dragover", (event) => {
  if (event.dataTransfer.types.includes("Files")) event.preventDefault();
});
