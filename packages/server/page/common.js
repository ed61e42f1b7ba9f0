// Calls to the server, with the key if it wants one, and the page's one way to make an element.

const keyForm = document.querySelector("#key-form");

keyForm.addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("key", keyForm.querySelector("input").value.trim());
  keyForm.reset();
});

/** Paths are relative, so the page also works where the app is mounted under a prefix. */
export async function call(path, init) {
  const key = sessionStorage.getItem("key");
  const headers = { "content-type": "application/json", ...(key && { "x-api-key": key }) };
  const response = await fetch(path, { ...init, headers });
  keyForm.hidden = response.status !== 401;
  if (response.status === 401) throw new Error(key ? "the API key is wrong" : "needs an API key");
  if (response.ok) return response;
  const body = await response.json().catch(() => undefined);
  throw new Error(body?.error?.message ?? `status ${response.status}`);
}

/** Strings become text nodes, so nothing that the model writes is ever markup. */
export function element(className, ...children) {
  const made = document.createElement("div");
  made.className = className;
  made.append(...children);
  return made;
}
