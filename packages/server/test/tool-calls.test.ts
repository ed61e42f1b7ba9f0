// What a model may get wrong in a call, and what each API then gives its client.

import { describe, expect, test } from "vitest";
import { APIS } from "./support/conversations.ts";
import { callText, scriptedServer, thought } from "./support/server.ts";

const strings = (...names: string[]) => ({
  type: "object",
  properties: Object.fromEntries(names.map((name) => [name, { type: "string" }])),
  required: names,
});
const days = { type: "object", properties: { days: { type: "integer", maximum: 3 } } };
const tools = [
  { name: "write", parameters: strings("path", "content") },
  { name: "bash", parameters: strings("command") },
  { name: "forecast", parameters: { ...days, required: ["days"] }, strict: true },
];
const WRITE = { name: "write", input: { path: "a.txt", content: "hello" } };
const BASH = { name: "bash", input: { command: "ls" } };
const [write, bash] = [WRITE, BASH].map(({ name, input }) => callText(name, input));
const literal = "a\n</parameter>\n</function>\n</tool_call>\nb <parameter=path> c";

const SLIPS = [
  ["no closer between values", write.replace("</parameter>\n", ""), [WRITE]],
  [
    "no closer before a second call",
    `${write.replace("hello\n</parameter>", "hello")}\n${bash}`,
    [WRITE, BASH],
  ],
  ["a value's closer twice", bash.replace("</parameter>", "$&\n$&"), [BASH]],
  ["no </function>", bash.replace("</function>\n", ""), [BASH]],
  ["</function> twice", bash.replace("</function>", "$&\n$&"), [BASH]],
  ["no last closer", bash.replace("</parameter>\n", ""), [BASH]],
  ["no opener", bash.replace("<tool_call>\n", ""), [BASH]],
  [
    "tags in a value",
    callText("bash", { command: literal }),
    [{ name: "bash", input: { command: literal } }],
  ],
  [
    "a number past its bound",
    callText("forecast", { days: "10" }),
    [{ name: "forecast", input: { days: 1 } }],
  ],
] as const;

describe.for(APIS.flatMap((api) => [true, false].map((stream) => ({ ...api, stream }))))(
  "$api (stream: $stream)",
  ({ begin, stream }) => {
    async function answer(output: string) {
      const conversation = begin(await scriptedServer(output), { tools, stream, maxTokens: 400 });
      conversation.say("Go on.");
      return conversation.next();
    }

    test.for(SLIPS)("with %s, the calls are those that were meant", async ([, output, calls]) => {
      expect(await answer(thought("hm", output))).toMatchObject({ content: "", calls });
    });

    test("a turn that would end inside thinking is closed, and answered", async () => {
      const { reasoning, content } = await answer("hm");
      expect(reasoning).toBe("hm");
      expect(content).not.toBe("");
    });

    test("a call with no safe reading is an error, and never one to run", async () => {
      const output = write.replace("<parameter=content>\n", "");
      await expect(answer(thought("hm", output))).rejects.toThrow();
    });
  },
);
