import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { ReplyParser } from "../../src/chat/parser/reply-parser.ts";
import { ReplyWriter } from "../../src/chat/parser/reply-writer.ts";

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
const tools = [{ name: "f", parameters: { properties, $defs: { city: { type: "object" } } } }];

const parameter = ([name, value]) => `<parameter=${name}>\n${value}\n</parameter>\n`;
const xml = (values = {}, name = "f") =>
  `<tool_call>\n<function=${name}>\n${Object.entries(values).map(parameter).join("")}</function>\n</tool_call>`;
const json = (text) => `<tool_call>\n${text}\n</tool_call>`;

function start(options = {}) {
  const events = [];
  const writer = new ReplyWriter((event) => events.push(event), options);
  return {
    events,
    writer,
    parser: new ReplyParser({ thinking: "none", tools, ...options }, writer),
  };
}

function parseChunks(chunks, options) {
  const { events, writer, parser } = start(options);
  for (const chunk of chunks) if (!writer.closed) parser.push(chunk);
  parser.finish(writer.closed ? "cut" : (options.end ?? "turn"));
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
  };
}

/** Parses the text whole and byte by byte, which must agree. */
function parse(text, options = {}) {
  const bytes = Buffer.from(text);
  const whole = parseChunks([bytes], options);
  expect(
    parseChunks(
      Array.from(bytes, (byte) => Uint8Array.of(byte)),
      options,
    ),
  ).toEqual(whole);
  return whole;
}

const only = (expected) => ({ reasoning: "", content: "", calls: [], ...expected });

describe("reasoning", () => {
  const open = { thinking: "open" };

  test("ends at its closing tag", () => {
    expect(parse("a\n\nb\n</think>\n\n  c", open)).toEqual(
      only({ reasoning: "a\n\nb", content: "  c" }),
    );
  });

  test("may be opened by the model", () => {
    const optional = { thinking: "optional" };
    expect(parse("<think>\na\n</think>\n\nb", optional)).toEqual(
      only({ reasoning: "a", content: "b" }),
    );
    expect(parse(" b <think>", optional)).toEqual(only({ content: " b <think>" }));
  });

  test.for(["", "\n</think>\n\n"])(
    "with a call, then %j and no answer, makes that call",
    (tail) => {
      const expected = only({ reasoning: "I need f.", calls: [["f", '{"count":1}']] });
      expect(parse(`I need f.\n${xml({ count: 1 })}${tail}`, open)).toEqual(expected);
    },
  );

  test.for(["use <tool_call> or <function=f> here", `such as ${xml()} maybe`])(
    "that mentions %j and then answers, makes no call",
    (reasoning) => {
      expect(parse(`${reasoning}</think>ok`, open)).toEqual(only({ reasoning, content: "ok" }));
    },
  );

  test("makes no call to an unknown tool, or when it is cut off", () => {
    expect(parse(xml({}, "g"), open)).toEqual(only({ reasoning: xml({}, "g") }));
    expect(parse(xml(), { ...open, end: "cut" })).toEqual(only({ reasoning: xml() }));
  });
});

describe("an XML argument", () => {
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
    ["count", "abc", "abc"],
    ["flag", "True", true],
    ["maybe", "5", 5],
    ["maybe", "None", null],
    ["note", "null", null],
    ["note", "5", "5"],
    ["place", '{"city":"Oslo"}', { city: "Oslo" }],
    ["items", "[1, 2", "[1, 2"],
    ["mode", "1", "1"],
    ["undeclared", "[true]", [true]],
  ])("%s written as %j is %j", ([name, written, value]) => {
    const { calls } = parse(xml({ [name]: written, count2: 2 }));
    expect(JSON.parse(calls[0][1])).toEqual({ [name]: value, count2: 2 });
  });

  test("keeps the spelling of its number", () => {
    expect(parse(xml({ count: "12345678901234567890" })).calls[0][1]).toContain(
      "12345678901234567890",
    );
  });

  test("may share its tags' line", () => {
    const text = "<tool_call><function=f><parameter=text>a</parameter></function></tool_call>";
    expect(parse(text).calls).toEqual([["f", '{"text":"a"}']]);
  });

  test.for(["text", "note"])("%s streams while it is written", (name) => {
    const { parser, writer } = start();
    parser.push(Buffer.from(`<tool_call>\n<function=f>\n<parameter=${name}>\n${"x".repeat(100)}`));
    expect(writer.openCall.arguments).toBe(`{"${name}":"${"x".repeat(100)}`);
  });
});

describe("calls", () => {
  test("follow content, with their own indexes and ids", () => {
    const text = `Let me look.\n\n${xml()}\n${xml({ count: 2 })}\n`;
    const calls = [
      ["f", "{}"],
      ["f", '{"count":2}'],
    ];
    expect(parse(text)).toEqual(only({ content: "Let me look.", calls }));
    const { parser, events } = start();
    parser.push(Buffer.from(text));
    const starts = events.filter((event) => event.type === "tool-call-start");
    expect(starts.map((event) => event.index)).toEqual([0, 1]);
    expect(starts[0].id).not.toBe(starts[1].id);
  });

  test.for([
    json('{"name": "f", "arguments": {"a": "}</tool_call>\\""}}'),
    json('{"arguments": {"a": "}</tool_call>\\""}, "name": "f"}'),
    json(JSON.stringify({ name: "f", arguments: '{"a": "}</tool_call>\\""}' })),
    '<|tool_call|>[{"name": "f", "arguments": {"a": "}</tool_call>\\""}}]',
  ])("are read from JSON: %j", (text) => {
    expect(parse(text)).toEqual(only({ calls: [["f", '{"a": "}</tool_call>\\""}']] }));
  });

  test.for(["<|tool_call|>", "<tool_call>"])("come several to a list after %s", (opener) => {
    const text = `${opener}[{"name": "f", "arguments": {}}, {"name": "g"}]`;
    expect(parse(text)).toEqual(
      only({
        calls: [
          ["f", "{}"],
          ["g", "{}"],
        ],
      }),
    );
  });

  test.for(["a <tool_call> in prose", json('{"no": "name"}')])("are not seen in %j", (content) => {
    expect(parse(content)).toEqual(only({ content }));
  });

  test("are plain text without tools", () => {
    expect(parse(xml(), { tools: [] })).toEqual(only({ content: xml() }));
  });

  test("end the reply after one, if they may not be parallel", () => {
    expect(parse(`${xml()}\n${xml()}`, { parallelToolCalls: false }).calls).toHaveLength(1);
  });

  test.for([xml({ text: "abc", count: 1 }), json('{"name": "f", "arguments": {"a": {}}}')])(
    "are never whole when cut off inside %j",
    (text) => {
      for (let length = "<tool_call>".length; length < text.length; length++) {
        expect(parse(text.slice(0, length), { end: "cut" })).toMatchObject({
          content: "",
          calls: [],
        });
      }
    },
  );

  test("are not closed up when cut off", () => {
    expect(parse(xml({ text: "abc" }).split("c\n")[0], { end: "cut" }).partial).toBe('{"text":"ab');
  });
});

describe("a stop string", () => {
  const stop = ["\nUser:"];

  test("is left out, with all that follows", () => {
    expect(parse("a\nUser: b", { stop })).toEqual(only({ content: "a", stop: "\nUser:" }));
  });

  test("holds text back only while it may match", () => {
    const { parser, writer } = start({ stop });
    parser.push(Buffer.from("a\nUser"));
    expect(writer.contentText).toBe("a");
    parser.push(Buffer.from("s"));
    expect(writer.contentText).toBe("a\nUsers");
    expect(parse("a\nUser", { stop }).content).toBe("a\nUser");
  });

  test("does not apply to reasoning or arguments", () => {
    const { reasoning, calls } = parse(`a\nUser:</think>${xml({ text: "\nUser:" })}`, {
      stop,
      thinking: "open",
    });
    expect([reasoning, calls.length]).toEqual(["a\nUser:", 1]);
  });
});

test("a character split between tokens arrives whole, and half of one is dropped", () => {
  const expected = { reasoning: "🌋", content: "🌋", calls: [["f", '{"text":"🌋"}']] };
  expect(parse(`🌋</think>🌋${xml({ text: "🌋" })}`, { thinking: "open" })).toEqual(expected);
  expect(parseChunks([Buffer.from("a🌋").subarray(0, 3)], { end: "cut" }).content).toBe("a");
});

test("any split of any output gives the same reply", () => {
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
    end: fc.constantFrom("turn", "cut"),
    stop: fc.subarray(["aab", "ba", "b\n", "\n\n\n"]),
    parallelToolCalls: fc.boolean(),
  });
  const sizes = fc.array(fc.integer({ min: 1, max: 24 }), { minLength: 1 });
  const output = fc.array(fc.constantFrom(...fragments.flat()), { maxLength: 25, size: "max" });
  const property = fc.property(output, options, sizes, (pieces, given, lengths) => {
    const bytes = Buffer.from(pieces.join(""));
    const chunks = [];
    for (let at = 0; at < bytes.length;) {
      chunks.push(bytes.subarray(at, (at += lengths[chunks.length % lengths.length])));
    }
    expect(parseChunks(chunks, given)).toEqual(parseChunks([bytes], given));
  });
  fc.assert(property, { seed: 1, numRuns: 1000 });
});
