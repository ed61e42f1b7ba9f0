import { describe, expect, test } from "vitest";
import { z } from "zod";
import { GrammarMask } from "../../src/chat/grammar/grammar-mask.ts";
import { SchemaGrammar } from "../../src/chat/grammar/json-schema.ts";
import { uniform } from "../../src/sampling/random.ts";
import { scriptedEngine } from "../support/scripted-engine.ts";
import { TEMPLATES } from "../support/vocabulary.ts";

const END = 256;
const compile = (schema) => new SchemaGrammar(schema, true).value(schema);
const spelling = { bytes: (token) => Uint8Array.of(token), firstByte: (token) => token };
const maskFor = (rule) => new GrammarMask(rule, spelling, new Set([END]));

function accepts(schema, text) {
  const mask = maskFor(compile(schema));
  return [...Buffer.from(text), END].every(
    (token) => mask.allows(token) && (mask.accept(token), true),
  );
}

/** Random allowed bytes, with a taste for the ones that close things. */
function walk(rule, seed) {
  const mask = maskFor(rule);
  const bytes = [];
  for (;;) {
    const allowed = Array.from({ length: END + 1 }, (_, id) => id).filter((id) => mask.allows(id));
    expect(allowed, `a dead end after ${Buffer.from(bytes).toString()}`).not.toEqual([]);
    const closers = allowed.filter((id) => id === END || '"]}'.includes(String.fromCharCode(id)));
    const pool = closers.length > 0 && uniform(seed, bytes.length, 1) < 0.4 ? closers : allowed;
    const token = pool[Math.floor(uniform(seed, bytes.length) * pool.length)];
    if (token === END) return Buffer.from(bytes).toString();
    mask.accept(token);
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
    tuple: z.tuple([z.boolean(), z.null()]),
    record: z.record(z.string(), z.enum(["é", 'a"b'])),
    union: z.discriminatedUnion("kind", [
      z.object({ kind: z.literal("a"), a: z.array(z.number()).min(1) }),
      z.object({ kind: z.literal("ab"), b: z.string().nullable(), c: z.int().optional() }),
    ]),
  }),
)("every walk through the grammar of %s satisfies the schema", ([, type]) => {
  const rule = compile(z.toJSONSchema(type));
  for (let seed = 0; seed < 15; seed++) {
    const text = walk(rule, seed);
    expect(type.safeParse(JSON.parse(text)).error, text).toBeUndefined();
  }
});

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
])("%j takes %j but not %j", ([schema, good, bad]) => {
  expect([...good, ...bad].filter((text) => accepts(schema, text))).toEqual(good);
});

test.for([
  [{ properties: { a: { type: "string", pattern: "^a" } } }, /"pattern"/],
  [{ $ref: "https://example.com/schema" }, /does not define/],
  [{ $ref: "#" }, /circular/],
  [{ allOf: Array(30).fill({ anyOf: [{}, {}] }) }, /too large/],
  [{ type: "integer", minimum: 0.2, maximum: 0.8 }, /no value satisfies/],
  [{ type: "text" }, /unknown type "text"/],
])("%j is refused", ([schema, message]) => {
  expect(() => compile(schema)).toThrow(message);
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
