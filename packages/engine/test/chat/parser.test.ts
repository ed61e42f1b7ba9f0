import fc from "fast-check";
import { afterAll, describe, expect, test } from "vitest";
import { granite } from "../../src/chat/dialects/granite.ts";
import { hermes } from "../../src/chat/dialects/hermes.ts";
import { qwenXml } from "../../src/chat/dialects/qwen-xml.ts";
import { Toolset } from "../../src/chat/guide/constraints.ts";
import { Guide } from "../../src/chat/guide/guide.ts";
import { ReplyParser } from "../../src/chat/parser/reply-parser.ts";
import { ReplyWriter } from "../../src/chat/parser/reply-writer.ts";
import { tabulate } from "../../src/text/token-table.ts";

const properties = {
  text: { type: "string" },
  count: { type: "integer" },
  flag: { type: "boolean" },
  maybe: { type: ["integer", "null"] },
  note: { anyOf: [{ type: "string" }, { type: "null" }] },
  place: { anyOf: [{ $ref: "#/$defs/city" }, { type: "object" }] },
  items: { type: "array" },
  mode: { enum: ["1", "2"] },
};
const $defs = { city: { type: "object" } };
const tools = [{ name: "f", parameters: { properties, $defs, additionalProperties: true } }];

/** The text exists already, so the guide masks nothing, and only lends its thread. */
const guide = new Guide({} as never);
afterAll(() => guide[Symbol.dispose]());

const parameter = ([name, value]) => `<parameter=${name}>\n${value}\n</parameter>\n`;
const xml = (values = {}, name = "f") =>
  `<tool_call>\n<function=${name}>\n${Object.entries(values).map(parameter).join("")}</function>\n</tool_call>`;
const json = (text) => `<tool_call>\n${text}\n</tool_call>`;

function start({ dialect = qwenXml, tools: given = tools, ...options } = {}) {
  const events = [];
  const writer = new ReplyWriter((event) => events.push(event), options);
  const shape = { thinking: "none", dialect, tools: new Toolset(given, dialect.form), ...options };
  return { events, writer, parser: new ReplyParser(shape, writer, guide, false) };
}

async function parseChunks(chunks, options) {
  const { events, writer, parser } = start(options);
  for (const chunk of chunks) if (!writer.closed) await parser.push(chunk);
  await parser.finish(writer.closed ? "cut" : (options.end ?? "turn"));
  const streamed = (type) => events.flatMap((e) => (e.type === type ? e.text : [])).join("");
  const calls = [...writer.toolCalls, writer.openCall ?? []].flat();
  expect(streamed("reasoning")).toBe(writer.reasoningText);
  expect(streamed("content")).toBe(writer.contentText);
  expect(streamed("tool-call-arguments")).toBe(calls.map((call) => call.arguments).join(""));
  expect(events.every((event) => event.text !== "")).toBe(true);
  return {
    reasoning: writer.reasoningText,
    content: writer.contentText,
    calls: writer.toolCalls.map((call) => [call.name, call.arguments]),
    partial: writer.openCall?.arguments,
    stop: writer.stopString,
    problem: writer.problem,
  };
}

/** Parses the text whole and byte by byte, which must agree. */
async function parse(text, options = {}) {
  const bytes = Buffer.from(text);
  const whole = await parseChunks([bytes], options);
  expect(
    await parseChunks(
      Array.from(bytes, (byte) => Uint8Array.of(byte)),
      options,
    ),
  ).toEqual(whole);
  return whole;
}

const only = (expected) => ({ reasoning: "", content: "", calls: [], ...expected });

describe("reasoning", async () => {
  const open = { thinking: "open" };

  test("ends at its closing tag", async () => {
    expect(await parse("a\n\nb\n</think>\n\n  c", open)).toEqual(
      only({ reasoning: "a\n\nb", content: "  c" }),
    );
  });

  test("may be opened by the model", async () => {
    const optional = { thinking: "optional" };
    expect(await parse("<think>\na\n</think>\n\nb", optional)).toEqual(
      only({ reasoning: "a", content: "b" }),
    );
    expect(await parse(" b <think>", optional)).toEqual(only({ content: " b <think>" }));
  });

  test.for(["", "\n</think>\n\n"])(
    "with a call, then %j and no answer, makes that call",
    async (tail) => {
      const expected = only({ reasoning: "I need f.", calls: [["f", '{"count":1}']] });
      expect(await parse(`I need f.\n${xml({ count: 1 })}${tail}`, open)).toEqual(expected);
    },
  );

  test.for(["use <tool_call> or <function=f> here", `such as ${xml()} maybe`])(
    "that mentions %j and then answers, makes no call",
    async (reasoning) => {
      expect(await parse(`${reasoning}</think>ok`, open)).toEqual(
        only({ reasoning, content: "ok" }),
      );
    },
  );

  test("makes no call to an unknown tool, or when it is cut off", async () => {
    expect(await parse(xml({}, "g"), open)).toEqual(only({ reasoning: xml({}, "g") }));
    expect(await parse(xml(), { ...open, end: "cut" })).toEqual(only({ reasoning: xml() }));
  });
});

describe("an XML argument", async () => {
  test.for([
    ["text", "    if x:\n", "    if x:\n"],
    ["text", "", ""],
    ["text", "\n", "\n"],
    ["text", "007", "007"],
    ["text", "null", "null"],
    ["text", '{"a":1}', '{"a":1}'],
    ["text", '"quoted" \\ 🌋', '"quoted" \\ 🌋'],
    [
      "text",
      "ends with </parameter> or </tool_call> here",
      "ends with </parameter> or </tool_call> here",
    ],
    [
      "text",
      "a\n</parameter>\nb\n</parameter>\n</function>\nc",
      "a\n</parameter>\nb\n</parameter>\n</function>\nc",
    ],
    ["count", "3", 3],
    ["flag", "True", true],
    ["maybe", "5", 5],
    ["maybe", "None", null],
    ["note", "null", null],
    ["note", "5", "5"],
    ["place", '{"city":"Oslo"}', { city: "Oslo" }],
    ["mode", "1", "1"],
    ["undeclared", "[true]", [true]],
  ])("%s written as %j is %j", async ([name, written, value]) => {
    const { calls } = await parse(xml({ [name]: written, count2: 2 }));
    expect(JSON.parse(calls[0][1])).toEqual({ [name]: value, count2: 2 });
  });

  test.for([{ count: "abc" }, { items: "[1, 2" }, { mode: "3" }])(
    "%j, which the mask would have kept out, makes no call",
    async (values) => {
      expect(await parse(xml(values))).toMatchObject({
        calls: [],
        problem: expect.stringMatching(/schema/),
      });
    },
  );

  test("keeps the spelling of its number", async () => {
    expect((await parse(xml({ count: "12345678901234567890" }))).calls[0][1]).toContain(
      "12345678901234567890",
    );
  });

  test("may share its tags' line", async () => {
    const text = "<tool_call><function=f><parameter=text>a</parameter></function></tool_call>";
    expect((await parse(text)).calls).toEqual([["f", '{"text":"a"}']]);
  });

  test.for(["text", "note"])("%s streams while it is written", async (name) => {
    const { parser, writer } = start();
    await parser.push(
      Buffer.from(`<tool_call>\n<function=f>\n<parameter=${name}>\n${"x".repeat(100)}`),
    );
    expect(writer.openCall.arguments).toBe(`{"${name}":"${"x".repeat(100)}`);
  });
});

describe("calls", async () => {
  test("follow content, with their own indexes and ids", async () => {
    const text = `Let me look.\n\n${xml()}\n${xml({ count: 2 })}\n`;
    const calls = [
      ["f", "{}"],
      ["f", '{"count":2}'],
    ];
    expect(await parse(text)).toEqual(only({ content: "Let me look.", calls }));
    const { parser, events } = start();
    await parser.push(Buffer.from(text));
    const starts = events.filter((event) => event.type === "tool-call-start");
    expect(starts.map((event) => event.index)).toEqual([0, 1]);
    expect(starts[0].id).not.toBe(starts[1].id);
  });

  test.for([
    [hermes, json('{"name": "f", "arguments": {"a": "}</tool_call>\\""}}')],
    [granite, '<|tool_call|>[{"name": "f", "arguments": {"a": "}</tool_call>\\""}}]'],
  ])("are read from JSON: %#", async ([dialect, text]) => {
    const calls = [["f", '{"a": "}</tool_call>\\""}']];
    expect(await parse(text, { dialect })).toEqual(only({ calls }));
  });

  test.for(["<|tool_call|>", "<tool_call>"])("come several to a list after %s", async (opener) => {
    const call = '{"name": "f", "arguments": {}}';
    const { calls } = await parse(`${opener}[${call}, ${call}]`, { dialect: granite });
    expect(calls).toEqual(Array(2).fill(["f", "{}"]));
  });

  test.for(["a <tool_call> in prose", json('{"no": "name"}')])(
    "are not seen in %j",
    async (content) => {
      for (const dialect of [qwenXml, hermes]) {
        expect(await parse(content, { dialect })).toEqual(only({ content }));
      }
    },
  );

  test("are plain text without tools", async () => {
    expect(await parse(xml(), { tools: [] })).toEqual(only({ content: xml() }));
  });

  test("end the reply after one, if they may not be parallel", async () => {
    expect((await parse(`${xml()}\n${xml()}`, { parallelToolCalls: false })).calls).toHaveLength(1);
  });

  test.for([
    [qwenXml, xml({ text: "abc", count: 1 })],
    [hermes, json('{"name": "f", "arguments": {"a": {}}}')],
  ])("are never whole when cut off: %#", async ([dialect, text]) => {
    for (let length = "<tool_call>".length; length < text.length; length++) {
      const reply = await parse(text.slice(0, length), { dialect, end: "cut" });
      expect(reply).toMatchObject({ content: "", calls: [] });
    }
  });

  test("are not closed up when cut off", async () => {
    expect((await parse(xml({ text: "abc" }).split("c\n")[0], { end: "cut" })).partial).toBe(
      '{"text":"ab',
    );
  });
});

describe("a stop string", async () => {
  const stop = ["\nUser:"];

  test("is left out, with all that follows", async () => {
    expect(await parse("a\nUser: b", { stop })).toEqual(only({ content: "a", stop: "\nUser:" }));
  });

  test("holds text back only while it may match", async () => {
    const { parser, writer } = start({ stop });
    await parser.push(Buffer.from("a\nUser"));
    expect(writer.contentText).toBe("a");
    await parser.push(Buffer.from("s"));
    expect(writer.contentText).toBe("a\nUsers");
    expect((await parse("a\nUser", { stop })).content).toBe("a\nUser");
  });

  test("does not apply to reasoning or arguments", async () => {
    const { reasoning, calls } = await parse(`a\nUser:</think>${xml({ text: "\nUser:" })}`, {
      stop,
      thinking: "open",
    });
    expect([reasoning, calls.length]).toEqual(["a\nUser:", 1]);
  });
});

test("a character split between tokens arrives whole, and half of one is dropped", async () => {
  const expected = { reasoning: "🌋", content: "🌋", calls: [["f", '{"text":"🌋"}']] };
  expect(await parse(`🌋</think>🌋${xml({ text: "🌋" })}`, { thinking: "open" })).toEqual(expected);
  expect((await parseChunks([Buffer.from("a🌋").subarray(0, 3)], { end: "cut" })).content).toBe(
    "a",
  );
});

test("any split of any output gives the same reply", async () => {
  const fragments = [
    ["a", "ab", "b", " ", "\n", "\n\n", "🌋", "7", "null"],
    ["{", "}", "[", "]", '"', "\\", ",", "<"],
    ["<think>", "</think>", "<tool_call>", "</tool_call>", "<|tool_call|>[", "</function>"],
    ["<tool_call>\n<function=f>\n", "<parameter=text>\n", "<parameter=note>", "<parameter=x>\n"],
    ["\n</parameter>\n", "</parameter>", "\n</parameter>\n</function>\n</tool_call>"],
    ['{"name": "f", "arguments": {', '{"name": "f"}', " ".repeat(70), xml({ count: 1 })],
  ];
  const options = fc.record({
    thinking: fc.constantFrom("open", "optional", "none", "none"),
    dialect: fc.constantFrom(qwenXml, qwenXml, hermes, granite),
    end: fc.constantFrom("turn", "cut"),
    stop: fc.subarray(["aab", "ba", "b\n", "\n\n\n"]),
    parallelToolCalls: fc.boolean(),
  });
  const sizes = fc.array(fc.integer({ min: 1, max: 24 }), { minLength: 1 });
  const output = fc.array(fc.constantFrom(...fragments.flat()), { maxLength: 25, size: "max" });
  const property = fc.asyncProperty(output, options, sizes, async (pieces, given, lengths) => {
    const bytes = Buffer.from(pieces.join(""));
    const chunks = [];
    for (let at = 0; at < bytes.length;) {
      chunks.push(bytes.subarray(at, (at += lengths[chunks.length % lengths.length])));
    }
    expect(await parseChunks(chunks, given)).toEqual(await parseChunks([bytes], given));
  });
  await fc.assert(property, { seed: 1, numRuns: 1000 });
});

test.for([
  [granite, [">", ">[", '>[{"', ">`", "s"]],
  [hermes, [">", '>{"', ">`", "s"]],
])("the token that ends an opener starts no wrong call: %#", async ([dialect, expected]) => {
  const tokens = [">", ">[", ">[]", '>[{"', '>{"', ">{}", ">`", "s"];
  const table = await tabulate(tokens.length, (token) => Buffer.from(tokens[token]));
  using live = new Guide({ table, endTokens: new Set(), markup: new Map() });
  const shape = { thinking: "none", dialect, tools: new Toolset(tools, dialect.form) };
  const parser = new ReplyParser(shape, new ReplyWriter(() => {}), live);
  const allowedAfter = async (text) => {
    await parser.push(Buffer.from(text));
    const verdicts = await Promise.all(tokens.map((_, token) => live.allows(token)));
    return tokens.filter((_, token) => verdicts[token]);
  };
  expect(await allowedAfter("<tool_call")).toEqual(expected);
  expect(await allowedAfter("s")).toEqual(tokens);
});

test("with one tag dropped, doubled or moved, each call is one that was meant", async () => {
  const strings = (...names) => ({
    properties: Object.fromEntries(names.map((name) => [name, { type: "string" }])),
    required: names,
  });
  const write = { name: "write", parameters: strings("path", "content") };
  const bash = { name: "bash", parameters: strings("command") };
  const meant = [
    ["write", { path: "a.txt", content: "one\ntwo" }],
    ["bash", { command: "ls" }],
  ];
  const intended = meant.map(([name, values]) => [name, JSON.stringify(values)]);
  let [slips, mended] = [0, 0];
  for (const count of [1, 2]) {
    const lines = meant.slice(0, count).flatMap(([name, values]) => xml(values, name).split("\n"));
    for (const [at, tag] of lines.entries()) {
      if (!tag.startsWith("<")) continue;
      const dropped = lines.toSpliced(at, 1);
      // A tag that moves into a value's lines is that value's text, as far as anyone can tell.
      const isInValue = (to) => [dropped[to - 1], dropped[to]].some((l) => /^[^<]/.test(l ?? "<"));
      const moved = lines.flatMap((_, to) =>
        isInValue(to) ? [] : [dropped.toSpliced(to, 0, tag)],
      );
      for (const slip of [dropped, lines.toSpliced(at, 0, tag), ...moved]) {
        const text = slip.join("\n");
        const { calls } = await parse(text, { tools: [write, bash] });
        for (const call of calls) expect(intended, text).toContainEqual(call);
        slips++;
        if (calls.length === count) mended++;
      }
    }
  }
  expect(mended / slips).toBeGreaterThan(0.15);
});
