import { afterAll, describe, expect, test } from "vitest";
import { z } from "zod";
import { GrammarThread } from "../../src/chat/grammar/threads.ts";
import { uniform } from "../../src/sampling/random.ts";
import { scriptedEngine } from "../support/scripted-engine.ts";
import { TEMPLATES } from "../support/vocabulary.ts";

const thread = GrammarThread.take();
afterAll(() => thread[Symbol.dispose]());

const END = 256;
const table = {
  bytes: Uint8Array.from({ length: END }, (_, byte) => byte),
  starts: Uint32Array.from({ length: END + 2 }, (_, token) => Math.min(token, END)),
};
const compile = (schema) => thread.run(["prepareReply", JSON.stringify(schema)]);

async function matches(grammar, text) {
  const isStart = await thread.run(["start", grammar, Buffer.from(text).toString("latin1")]);
  return isStart && (await thread.run(["allows", "", undefined]));
}

async function accepted(grammar, texts) {
  const kept = [];
  for (const text of texts) if (await matches(grammar, text)) kept.push(text);
  return kept;
}

/** Random allowed bytes, with a taste for the ones that close things. */
async function walk(grammar, seed) {
  await thread.run(["start", grammar, ""]);
  const bytes = [];
  for (;;) {
    const closes = uniform(seed, bytes.length, 0) < 0.4;
    const isCloser = (id) => id === END || '"]}@./:'.includes(String.fromCharCode(id));
    const scores = Float32Array.from(
      { length: END + 1 },
      (_, id) => uniform(seed, bytes.length, 1 + id) + Number(closes && isCloser(id)),
    );
    const list = { scores, count: 1, reach: Infinity };
    const [token] = await thread.run(["best", list, table, new Set([END])]);
    expect(token, `a dead end after ${Buffer.from(bytes).toString()}`).toBeDefined();
    if (token === END) return Buffer.from(bytes).toString();
    await thread.run(["allows", String.fromCharCode(token), undefined]);
    bytes.push(token);
  }
}

const tree = z.object({
  name: z.string().max(3),
  get children() {
    return z.array(tree).max(2).optional();
  },
});

test.for(
  Object.entries({
    tree,
    anything: z.json(),
    integer: z.int().min(-15).lt(1200),
    number: z.number().gt(0.3).max(0.7),
    negative: z.number().min(-250).max(-99.5),
    email: z.email(),
    uuid: z.uuid(),
    date: z.iso.date(),
    time: z.iso.datetime(),
    url: z.url(),
    pattern: z.string().regex(/^[A-Z]{2}-\d+(é|x)$/),
    tuple: z.tuple([z.boolean(), z.null()]),
    record: z.record(z.string(), z.enum(["é", 'a"b'])),
    union: z.discriminatedUnion("kind", [
      z.object({ kind: z.literal("a"), a: z.array(z.number()).min(1) }),
      z.object({ kind: z.literal("ab"), b: z.string().nullable(), c: z.int().optional() }),
    ]),
  }),
)("every walk through the grammar of %s satisfies the schema", async ([, type]) => {
  const grammar = await compile(z.toJSONSchema(type));
  for (let seed = 0; seed < 8; seed++) {
    const text = await walk(grammar, seed);
    expect(type.safeParse(JSON.parse(text)).error, text).toBeUndefined();
  }
});

const words = Array.from({ length: 5000 }, (_, i) => `w${i}`);
const pair = { properties: { a: { type: "integer" }, b: { type: "string" } }, required: ["b"] };

test.for([
  [
    pair,
    ['{"b":""}', '{\n  "a": 1,\n  "b": "🌋\\n"\n}'],
    ["{}", '{"b":"","a":1}', '{"b":"\n"}', '{"b":"",}'],
  ],
  [
    { type: "integer", minimum: 8, maximum: 120 },
    ["8", "99", "120"],
    ["7", "1", "121", "08", "9.0"],
  ],
  [
    { type: "number", exclusiveMinimum: 0, maximum: 1 },
    ["1", "0.001", "1.0"],
    ["0", "-0.1", "1.01", "1."],
  ],
  [{ type: "number" }, ["-0.5", "1e-9"], ["+1", ".5"]],
  [{ type: "string", minLength: 2, maxLength: 2 }, ['"é🌋"'], ['"a"', '"abc"']],
  [{ type: "integer", enum: [1, "2"] }, ["1"], ['"2"']],
  [{ allOf: [pair, { required: ["a"] }] }, ['{"a":1,"b":""}'], ['{"b":""}']],
  [{ enum: [1, 2, 30], minimum: 10 }, ["30"], ["1", "2"]],
  [{ enum: words }, ['"w0"', '"w4999"'], ['"w5000"']],
  [{ type: "string", format: "date" }, ['"2024-02-29"'], ['"2023-02-29"', '"soon"']],
  [{ type: "string", maxLength: 524_288 }, ['"a"'], ["1"]],
  [
    { type: "array", items: { anyOf: [{ type: "integer" }, { type: "number" }] } },
    [JSON.stringify(Array(40).fill(12))],
    ["[1,]"],
  ],
  [
    { allOf: [{ ...pair, additionalProperties: false }, { properties: { c: {} } }] },
    ['{"b":""}'],
    ['{"b":"","c":1}'],
  ],
  [{ prefixItems: [{ type: "null" }], unevaluatedItems: false }, ["[null]"], ["[null,1]"]],
])("schema %# takes only what is valid", async ([schema, good, bad]) => {
  expect(await accepted(await compile(schema), [...good, ...bad])).toEqual(good);
});

test.for([
  [{ properties: { a: { pattern: "(a+)b\\1" } } }, /"pattern" at #\/properties\/a/],
  [{ items: { minimum: "5" } }, /"minimum" at #\/items/],
  [{ type: "number", multipleOf: 3 }, /"multipleOf" at #/],
  [{ $ref: "https://example.com/schema" }, /does not define/],
  [{ $ref: "#" }, /circular/],
  [{ allOf: Array(30).fill({ anyOf: [{}, {}] }) }, /too large/],
  [{ type: "integer", minimum: 0.2, maximum: 0.8 }, /no value satisfies/],
  [{ type: "text" }, /"type" at # is not valid/],
])("schema %# is refused", async ([schema, message]) => {
  await expect(compile(schema)).rejects.toThrow(message);
});

test("GBNF has its classes, escapes and repetitions", async () => {
  const source = 'root ::= ("é" | [^a-z\\n]){2} end # comment\nend ::= "\\x21" .?';
  const grammar = await thread.run(["translateGbnf", source]);
  const good = ["é🌋!", "AB!ü"];
  expect(await accepted(grammar, [...good, "aB!", "A!", "AB!xy"])).toEqual(good);
});

describe("through the engine", () => {
  const messages = [{ role: "user", content: "hi" }];
  const parameters = {
    properties: {
      mode: { enum: ["on"] },
      path: { type: "string", pattern: "." },
      n: { type: "integer" },
    },
    required: ["mode"],
  };
  const tools = [{ name: "e" }, { name: "f", parameters }];
  const reply = async (script, request, form = "xml") => {
    const metadata = { "tokenizer.chat_template": TEMPLATES[form] };
    const { engine } = await scriptedEngine(script, { metadata });
    return (await engine.chat({ messages, maxTokens: 300, ...request })).reply();
  };

  test("a schema binds the content, and leaves the reasoning free", async () => {
    const jsonSchema = { properties: { a: { type: "integer" } }, required: ["a"] };
    expect(await reply("not JSON\n</think>\n\n42 is it", { jsonSchema })).toMatchObject({
      reasoning: "not JSON",
      content: '{"a":42 }',
      finishReason: "end",
    });
  });

  test.for(["xml", "json", "list"])(
    "a model that would rather talk must call, as %s",
    async (form) => {
      const closed = { properties: { mode: { enum: ["on"] } }, required: ["mode"] };
      const request = {
        tools: [{ name: "e" }, { name: "f", parameters: closed }],
        thinking: false,
      };
      const named = await reply("§", { ...request, toolChoice: { name: "f" } }, form);
      expect(named).toMatchObject({
        content: "",
        finishReason: "tool-calls",
        toolCalls: [{ name: "f" }],
      });
      expect(JSON.parse(named.toolCalls[0].arguments)).toMatchObject({ mode: "on" });
      const required = await reply("§", { ...request, toolChoice: "required" }, form);
      expect(required.finishReason).toBe("tool-calls");
    },
  );

  test("a forced call may have its parameters in any order", async () => {
    const values = Object.entries({ n: "3", path: "a\n<b>", mode: "on" });
    const body = values
      .map(([name, value]) => `<parameter=${name}>\n${value}\n</parameter>\n`)
      .join("");
    const script = `hm\n</think>\n\n<tool_call>\n<function=f>\n${body}</function>\n</tool_call>`;
    const { toolCalls } = await reply(script, { tools, toolChoice: "required" });
    expect(toolCalls.map((call) => call.arguments)).toEqual([
      '{"n":3,"path":"a\\n<b>","mode":"on"}',
    ]);
  });

  test("the choice of no tool keeps a call from starting", async () => {
    const script = "Hm.<tool_call>\n<function=e>\n</function>\n</tool_call>";
    const request = { tools, thinking: false, toolChoice: "none" };
    expect(await reply(script, request)).toMatchObject({ content: "Hm.", toolCalls: [] });
  });

  test("the choice of an unknown tool is refused", async () => {
    await expect(reply("", { tools, toolChoice: { name: "g" } })).rejects.toThrow(
      /no tool is named "g"/,
    );
  });
});
