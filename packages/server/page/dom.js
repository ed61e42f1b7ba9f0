// Finding and making elements, and what the page keeps across a reload.

export const byId = (id) => document.getElementById(id);

/** Strings become text nodes, so nothing that goes through here is ever markup. */
export function element(className, ...children) {
  const made = document.createElement("div");
  made.className = className;
  made.append(...children);
  return made;
}

/** Leaves the same text alone, so that a screen reader does not repeat it at every poll. */
export function show(id, text) {
  if (byId(id).textContent !== String(text)) byId(id).textContent = text;
}

/** The store is this tab's: two tabs never overwrite each other, and closing one forgets it. */
export function recall(name) {
  try {
    return JSON.parse(sessionStorage.getItem(`moraine.${name}`)) ?? undefined;
  } catch {
    return undefined;
  }
}

/** False if the browser refuses, for want of room or by a setting. */
export function keep(name, value) {
  try {
    sessionStorage.setItem(`moraine.${name}`, JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}
