// Settles the rest of a turn in which some XML tag was out of place. Such a tag is either a slip (one
// that is missing or repeated) or text inside a value. Of all readings, the one that needs the fewest
// such excuses is taken, and only if it leaves no doubt about what the model meant.

import type { Parameters } from "../schema/prepare.ts";
import { encodeValue } from "./xml-value.ts";

export interface SettledCall {
  name: string;
  arguments: string;
}

type Kind = "tool_call" | "function" | "parameter";

interface Tag {
  /** Such as "function" or "/function". */
  readonly type: Kind | `/${Kind}`;
  readonly name: string;
  readonly start: number;
  readonly end: number;
  /** Whether only whitespace lies between it and the next tag, or the end. */
  readonly isFollowedByTag: boolean;
}

interface Value {
  readonly name: string;
  readonly text: string;
  /** Its tags that are not paired within it. */
  readonly strays: readonly Tag[];
  /** The names of parameters that it opens, outside any other tag. */
  readonly opens: readonly string[];
}

/** A reading of the text before some tag. */
interface Reading {
  readonly next: number;
  readonly cost: number;
  readonly pieces: readonly (string | SettledCall)[];
  readonly call?: {
    readonly name: string;
    readonly values: readonly Value[];
    readonly slips: number;
  };
  readonly isDoubtful: boolean;
}

const TAG = /<(\/?tool_call|\/function|\/parameter)>|<(function|parameter)=([^<>\n]+)>/g;
/** A slip is likelier than a lone tag in a value. */
const [SLIP, STRAY] = [2, 3];
/** The most tags that the search may visit, which bounds its time. */
const MOST_STEPS = 200_000;

/** The calls and the text between them. Undefined if no reading is safe. */
export function settle(
  text: string,
  tools: ReadonlyMap<string, Parameters>,
): (string | SettledCall)[] | undefined {
  const search = new Search(text, tools);
  const byCost: Reading[][] = [[{ next: 0, cost: 0, pieces: [], isDoubtful: false }]];
  const seen = new Set<string>();
  for (const readings of byCost) {
    for (const reading of readings ?? []) {
      const { next, call, pieces, isDoubtful } = reading;
      if (search.steps > MOST_STEPS) return undefined;
      if (!call && next === search.tags.length) return isDoubtful ? undefined : [...pieces];
      const key = JSON.stringify([next, call?.name, call?.values.map(({ name }) => name).sort()]);
      if (seen.has(key)) continue;
      seen.add(key);
      for (const longer of search.extend(reading)) (byCost[longer.cost] ??= []).push(longer);
    }
  }
  return undefined;
}

/** A tag in the middle of a line, with text on both sides, is only text. */
function tagsOf(text: string): Tag[] {
  const all = Array.from(text.matchAll(TAG), (match) => ({
    type: (match[1] ?? match[2]) as Tag["type"],
    name: match[3] ?? "",
    start: match.index,
    end: match.index + match[0].length,
  }));
  const isBlank = (from: number, to = text.length) => !text.slice(from, to).trim();
  const tags = all.filter(
    ({ start, end }, i) =>
      start === 0 ||
      text[start - 1] === "\n" ||
      text[end] === "\n" ||
      isBlank(end, all[i + 1]?.start) ||
      (i > 0 && isBlank(all[i - 1].end, start)),
  );
  return tags.map((tag, i) => ({ ...tag, isFollowedByTag: isBlank(tag.end, tags[i + 1]?.start) }));
}

class Search {
  readonly tags: readonly Tag[];
  steps = 0;

  constructor(
    private readonly text: string,
    private readonly tools: ReadonlyMap<string, Parameters>,
  ) {
    this.tags = tagsOf(text);
  }

  extend(reading: Reading): Iterable<Reading> {
    if (!reading.call) return this.#start(reading);
    return this.tags[reading.next]?.type === "parameter"
      ? this.#values(reading)
      : this.#end(reading);
  }

  /** Passes over a tag that should come once. Gives the next place, and the slips: missing or twice. */
  #once(at: number, type: Tag["type"], name = ""): [next: number, slips: number] {
    const { tags } = this;
    const isAt = (i: number) => tags[i]?.type === type && tags[i].name === name;
    if (!isAt(at)) return [at, 1];
    return tags[at].isFollowedByTag && isAt(at + 1) ? [at + 2, 1] : [at + 1, 0];
  }

  *#start(reading: Reading): Iterable<Reading> {
    const { tags } = this;
    const [at, openerSlips] = this.#once(reading.next, "tool_call");
    const header = tags[at];
    if (header?.type !== "function" || !this.tools.has(header.name)) return;
    const [next, headerSlips] = this.#once(at, "function", header.name);
    if (!tags.slice(reading.next, next).every((tag) => tag.isFollowedByTag)) return;
    const slips = openerSlips + headerSlips;
    const call = { name: header.name, values: [], slips };
    yield { ...reading, next, call, cost: reading.cost + SLIP * slips };
  }

  /** Each place at which the value that starts here could end. */
  *#values(reading: Reading): Iterable<Reading> {
    const { tags, text } = this;
    const call = reading.call!;
    const { name } = tags[reading.next];
    const { named, other } = this.tools.get(call.name)!;
    if (!(named.has(name) || other) || call.values.some((value) => value.name === name)) return;
    const [first, openerSlips] = this.#once(reading.next, "parameter", name);
    const start = tags[first - 1].end;

    const open: Tag[] = [];
    const [unopened, opens]: [Tag[], string[]] = [[], []];
    for (let i = first; i < tags.length && this.steps <= MOST_STEPS; i++) {
      const tag = tags[i];
      this.steps += 1 + (open.length + unopened.length + opens.length) / 16;
      const [next, closerSlips] = this.#once(i, "/parameter");
      if (next === i || tags[next - 1].isFollowedByTag) {
        const strays = [...unopened, ...open];
        const bare = text.slice(start, tag.start).replace(/^\n/, "").replace(/\n$/, "");
        const values = [...call.values, { name, text: bare, strays, opens: [...opens] }];
        const slips = openerSlips + closerSlips;
        const cost = reading.cost + SLIP * slips + STRAY * strays.length;
        yield { ...reading, next, cost, call: { ...call, values, slips: call.slips + slips } };
      }
      if (tag.type === "parameter" && open.length === 0) opens.push(tag.name);
      if (!tag.type.startsWith("/")) open.push(tag);
      else if (tag.type === `/${open.at(-1)?.type}`) open.pop();
      else unopened.push(tag);
    }
  }

  *#end(reading: Reading): Iterable<Reading> {
    const { tags, text } = this;
    const { name, values, slips: earlier } = reading.call!;
    const [inner, innerSlips] = this.#once(reading.next, "/function");
    const [next, outerSlips] = this.#once(inner, "/tool_call");
    if (!tags.slice(reading.next, next - 1).every((tag) => tag.isFollowedByTag)) return;

    const { named, other } = this.tools.get(name)!;
    const absent = [...named].filter(([key]) => !values.some((value) => value.name === key));
    const isOpened = (key: string) => values.some(({ opens }) => opens.includes(key));
    if (absent.some(([key, { required }]) => required || isOpened(key))) return;

    const after = text.slice(tags[next - 1].end, tags[next]?.start);
    const slips = earlier + innerSlips + outerSlips;
    const hasStrays = values.some(({ strays }) => strays.length > 0);
    // After one lone closing tag may stand a parameter whose opening tag was left out.
    const hidesParameter = ({ strays: [stray, ...more], text: value }: Value) =>
      stray?.type === "/parameter" &&
      more.length === 0 &&
      absent.some(([, { types }]) => fits(types, value.split("</parameter>").at(-1)!));
    const hidesCall = ({ strays }: Value) =>
      strays.some((tag) => tag.type === "function" && this.tools.has(tag.name));
    const isDoubtful =
      (slips > 0 && (hasStrays || after.trim() !== "")) ||
      values.some((value) => hidesParameter(value) || hidesCall(value));

    const members = values.map(({ name: key, text: value }) => {
      return `${JSON.stringify(key)}:${encodeValue((named.get(key) ?? other!).types, value)}`;
    });
    const call = { name, arguments: `{${members.join(",")}}` };
    yield {
      next,
      cost: reading.cost + SLIP * (innerSlips + outerSlips),
      pieces: after.trim() ? [...reading.pieces, call, after] : [...reading.pieces, call],
      isDoubtful: reading.isDoubtful || isDoubtful,
    };
  }
}

function fits(types: readonly string[], text: string): boolean {
  return types.includes("string") || !encodeValue(types, text).startsWith('"');
}
