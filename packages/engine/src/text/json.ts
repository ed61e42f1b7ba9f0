// JSON that remembers how it was written. `JSON.parse` moves integer keys to the front and turns
// 1.0 into 1, and either would change a prompt's tokens.

const sources = new WeakMap<object, string>();

/** Yields where each token of valid JSON starts and ends, without the commas and colons. */
export function* jsonTokens(text: string): Generator<[start: number, end: number], void> {
  const next = /["[\]{}]|[^\s,:"[\]{}]+/g;
  for (let match; (match = next.exec(text));) {
    if (match[0] === '"') next.lastIndex = stringEnd(text, match.index);
    yield [match.index, next.lastIndex];
  }
}

function stringEnd(text: string, start: number): number {
  for (let quote = start; ;) {
    quote = text.indexOf('"', quote + 1);
    let slashes = 0;
    while (text[quote - slashes - 1] === "\\") slashes++;
    if (slashes % 2 === 0) return quote + 1;
  }
}

interface OpenContainer {
  value: unknown;
  start: number;
  /** An array's next index; in an object, the key just read, or undefined if a key is next. */
  key: number | string | undefined;
}

/** `JSON.parse`, whose objects and arrays keep their source text as long as they are not copied. */
export function parseJson(text: string): unknown {
  const root: unknown = JSON.parse(text);
  const open: OpenContainer[] = [{ value: [root], start: 0, key: 0 }];
  for (const [start, end] of jsonTokens(text)) {
    const parent = open[open.length - 1];
    const first = text[start];
    if (first === "}" || first === "]") {
      open.pop();
      if (isContainer(parent.value)) sources.set(parent.value, text.slice(parent.start, end));
    } else if (parent.key === undefined) {
      parent.key = JSON.parse(text.slice(start, end)) as string;
    } else {
      if (first === "{" || first === "[") {
        // Under a repeated key this is the last one's value, whose own visit comes later and wins.
        const own = isContainer(parent.value) && Object.hasOwn(parent.value, parent.key);
        const value = own ? (parent.value as Record<string, unknown>)[parent.key] : undefined;
        open.push({ value, start, key: first === "[" ? 0 : undefined });
      }
      parent.key = typeof parent.key === "number" ? parent.key + 1 : undefined;
    }
  }
  return root;
}

/** The source text of a value from `parseJson`; for any other, `JSON.stringify`. */
export function stringifyJson(value: unknown): string {
  return (isContainer(value) ? sources.get(value) : undefined) ?? JSON.stringify(value);
}

function isContainer(value: unknown): value is object {
  return typeof value === "object" && value !== null;
}

/** Undefined if the text is not JSON. */
export function tryParseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return isContainer(value) && !Array.isArray(value);
}
