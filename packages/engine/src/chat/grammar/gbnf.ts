// From llama.cpp's GBNF to the grammar that xgrammar runs. The two differ only in their terminals.

import { CharSet } from "refa";
import { EngineError } from "../../errors.ts";
import { character, literal } from "./ebnf.ts";

const TERMINAL = /#.*|"((?:\\.|[^"\\])*)"|\[(\^?)((?:\\.|[^\]\\])*)\]|\.|!?<[^>\n]*>/g;
const CHARACTER = String.raw`\\x[\da-fA-F]{2}|\\u[\da-fA-F]{4}|\\U[\da-fA-F]{8}|\\.|[^]`;
const CONTROLS: Record<string, string> = { n: "\n", r: "\r", t: "\t" };
const LAST_CODE = 0x10ffff;

export function translateGbnf(source: string): string {
  return source.replace(TERMINAL, (whole, text?: string, negated?: string, members?: string) => {
    if (whole.startsWith("#")) return "";
    if (whole === ".") return character(CharSet.all(LAST_CODE).ranges);
    if (text !== undefined) return literal(text.replace(new RegExp(CHARACTER, "gu"), unescape));
    if (members === undefined) throw refusal(`matches the token ${whole}; write it as a string`);
    const set = characterSet(members);
    return character((negated ? set.negate() : set).ranges);
  });
}

function characterSet(members: string): CharSet {
  const ranges = members.matchAll(new RegExp(`(${CHARACTER})(?:-(${CHARACTER}))?`, "gu"));
  return CharSet.empty(LAST_CODE).union(
    Array.from(ranges, ([range, first, last = first]) => {
      const [min, max] = [first, last].map((end) => unescape(end).codePointAt(0)!);
      if (min > max) throw refusal(`has the range ${range}, which runs backwards`);
      return { min, max };
    }),
  );
}

function unescape(written: string): string {
  if (!written.startsWith("\\")) return written;
  if (!/^\\[xuU]./.test(written)) return CONTROLS[written[1]] ?? written.slice(1);
  const code = parseInt(written.slice(2), 16);
  if (code > LAST_CODE) throw refusal(`has ${written}, which is no character`);
  return String.fromCodePoint(code);
}

function refusal(reason: string): EngineError {
  return new EngineError("invalid-input", `the grammar ${reason}`);
}
