// Writes grammars for xgrammar. Its character classes are right only for ASCII, so a grammar here
// describes bytes, and each byte from 0x7F on is spelled as two ASCII characters.

/** Code points or bytes, both ends included. */
export interface Range {
  readonly min: number;
  readonly max: number;
}

const ESCAPE = 0x7f;
/** No byte above this occurs in UTF-8. */
const LAST_BYTE = 0xf4;
/** The code points of each length in UTF-8, without the surrogates. */
const UTF8_SPANS = [
  [0, ESCAPE - 1],
  [ESCAPE, ESCAPE],
  [0x80, 0x7ff],
  [0x800, 0xd7ff],
  [0xe000, 0xffff],
  [0x10000, 0x10ffff],
];
/** Longer repetitions are built from blocks of this many, which keeps their grammars small. */
const BLOCK = 8;

export const EMPTY = '""';
export const NOTHING = String.raw`"\x7f\x7f\x7f"`;
/** Any bytes. It ends a grammar that covers only the start of what is written. */
export const ANYTHING = String.raw`[\x00-\x7f]*`;

/** The ASCII codes that stand for a byte. */
export function spellByte(byte: number): number[] {
  if (byte < ESCAPE) return [byte];
  return [ESCAPE, byte <= LAST_BYTE ? byte - ESCAPE + 1 : ESCAPE];
}

const hex = (code: number) => String.raw`\u${code.toString(16).padStart(4, "0")}`;

export function literal(text: string): string {
  const spell = (character: string) =>
    [...Buffer.from(character)].flatMap(spellByte).map(hex).join("");
  return `"${text.replace(/[^ !#-[\]-~]/gu, spell)}"`;
}

export function choice(options: readonly string[]): string {
  return options.length === 0 ? NOTHING : `(${options.join(" | ")})`;
}

/** One character of a set. */
export function character(ranges: readonly Range[]): string {
  const parts = ranges.flatMap(({ min, max }) =>
    UTF8_SPANS.map(([low, high]) => [Math.max(min, low), Math.min(max, high)]).filter(
      ([low, high]) => low <= high,
    ),
  );
  const ascii = parts.filter(([low]) => low < ESCAPE).map((ends) => ends.map(hex).join("-"));
  const others = parts.filter(([low]) => low >= ESCAPE).flatMap(([low, high]) => utf8(low, high));
  return choice(ascii.length > 0 ? [`[${ascii.join("")}]`, ...others] : others);
}

/** Splits a range of one length in UTF-8 until each of its bytes varies independently. */
function utf8(low: number, high: number): string[] {
  for (let tail = 0x3f; tail < high; tail = (tail << 6) | 0x3f) {
    if ((low & ~tail) === (high & ~tail)) break;
    if ((low & tail) !== 0) return [...utf8(low, low | tail), ...utf8((low | tail) + 1, high)];
    if ((high & tail) !== tail)
      return [...utf8(low, (high & ~tail) - 1), ...utf8(high & ~tail, high)];
  }
  const [first, last] = [low, high].map((code) => [...Buffer.from(String.fromCodePoint(code))]);
  const second = (byte: number) => hex(spellByte(byte)[1]);
  return [
    first.map((byte, i) => `"${hex(ESCAPE)}" [${second(byte)}-${second(last[i])}]`).join(" "),
  ];
}

/** The rules of one grammar. */
export class Rules {
  readonly #bodies: string[] = [];
  readonly #names = new Map<string, string>();

  /** Equal bodies share a name. */
  add(body: string): string {
    if (!this.#names.has(body)) this.#names.set(body, `r${this.#bodies.push(body) - 1}`);
    return this.#names.get(body)!;
  }

  /** A name whose body comes later, for a rule that may contain itself. */
  reserve(): { name: string; define: (body: string) => void } {
    const index = this.#bodies.push(NOTHING) - 1;
    return { name: `r${index}`, define: (body) => void (this.#bodies[index] = body) };
  }

  repeat(body: string, least: number, most: number): string {
    const item = this.add(body);
    const more = most === Infinity ? `${item}*` : this.#upTo(item, most - least);
    return `${this.#exactly(item, least)} ${more}`;
  }

  /** The grammar's text, with only the rules that `root` reaches. */
  grammar(root: string): string {
    const bodies = new Map([["root", root]]);
    for (const body of bodies.values()) {
      for (const [, name] of body.matchAll(/"[^"]*"|\b(r\d+)\b/g)) {
        if (name) bodies.set(name, this.#bodies[Number(name.slice(1))]);
      }
    }
    return Array.from(bodies, ([name, body]) => `${name} ::= ${body}\n`).join("");
  }

  #exactly(item: string, count: number): string {
    if (count <= BLOCK) return Array<string>(count).fill(item).join(" ") || EMPTY;
    const blocks = this.#exactly(this.#block(item), Math.floor(count / BLOCK));
    return `${blocks} ${this.#exactly(item, count % BLOCK)}`;
  }

  #upTo(item: string, count: number): string {
    if (count === 0) return EMPTY;
    if (count < 2 * BLOCK) return this.add(`${EMPTY} | ${item} ${this.#upTo(item, count - 1)}`);
    const [block, blocks] = [this.#block(item), Math.floor(count / BLOCK)];
    const fewer = `${this.#upTo(block, blocks - 1)} ${this.#upTo(item, BLOCK - 1)}`;
    const all = `${this.#exactly(block, blocks)} ${this.#upTo(item, count % BLOCK)}`;
    return this.add(`${fewer} | ${all}`);
  }

  #block(item: string): string {
    return this.add(this.#exactly(item, BLOCK));
  }
}
