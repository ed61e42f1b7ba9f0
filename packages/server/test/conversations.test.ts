// What all three APIs have to do alike.

import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { APIS, WEATHER } from "./support/conversations.ts";
import { callText, scriptedServer, thought } from "./support/server.ts";

const EDIT = {
  name: "edit",
  parameters: {
    type: "object",
    properties: {
      old: { type: "string" },
      code: { type: "string" },
      line: { type: ["integer", "null"] },
      all: { type: "boolean" },
      place: { anyOf: [{ type: "object" }, { type: "null" }] },
    },
  },
};
const LIST = { name: "list", parameters: { type: "object", properties: {} } };

describe.for(APIS)("$api", ({ begin }) => {
  test.for([true, false])("gives reasoning, text and typed calls (stream: %s)", async (stream) => {
    const old = "    if x: 🦊 ends with </parameter> here\n";
    const edit = callText("edit", {
      old,
      code: "007",
      line: "5",
      all: "True",
      place: '{"city":"Oslo"}',
    });
    const server = await scriptedServer(
      thought("hm 🦊", `Let me look.\n\n${edit}\n${callText("list")}`),
    );
    const conversation = begin(server, { stream, tools: [EDIT, LIST] });
    conversation.say("Fix it");
    const turn = await conversation.next();

    expect(turn).toMatchObject({ reasoning: "hm 🦊", content: "Let me look." });
    expect(turn.calls.map(({ name, input }) => [name, input])).toEqual([
      ["edit", { old, code: "007", line: 5, all: true, place: { city: "Oslo" } }],
      ["list", {}],
    ]);
    expect(turn.calls[0].id).not.toBe(turn.calls[1].id);
  });

  test("forces a call from a model that would rather talk", async () => {
    const conversation = begin(await scriptedServer("No."), { thinking: false, tools: [LIST] });
    conversation.say("Go");
    expect((await conversation.next({ forceCall: true })).calls).toMatchObject([{ name: "list" }]);
  });

  test("reads only what is new in each of 20 turns, with side requests between", async () => {
    const server = await scriptedServer((prompt) =>
      prompt.includes("Title?") ||
      prompt.lastIndexOf("<tool_response>") > prompt.lastIndexOf("And in")
        ? thought("I know.", "Rain.")
        : thought("I need the tool.", `Checking.\n\n${callText("get_weather", { city: "Oslo" })}`),
    );
    const conversation = begin(server, { stream: true, system: "Be brief.", tools: [WEATHER] });
    conversation.say("And in Oslo?");
    let previous = await conversation.next();
    for (let count = 1; count < 20; count++) {
      const side = begin(server, {});
      side.say(`Title? ${count}`);
      await side.next();

      if (previous.calls.length > 0) conversation.result(previous.calls[0].id, "rain");
      else conversation.say(`And in town ${count}?`);
      const before = server.runtime.tokensRead;
      const turn = await conversation.next();
      expect(turn.cachedTokens).toBeGreaterThanOrEqual(
        previous.promptTokens + previous.outputTokens - 1,
      );
      expect(server.runtime.tokensRead - before).toBeLessThanOrEqual(
        turn.promptTokens - turn.cachedTokens,
      );
      previous = turn;
    }
  });

  test("streams the same reply as it gives whole, whatever the text", async () => {
    let script = "";
    const server = await scriptedServer(() => script);
    const pieces = fc.constantFrom(
      "a",
      " ",
      "\n",
      "é",
      "🦊",
      '"',
      "\\",
      "<",
      "data: ",
      "\r",
      "\u2028",
    );
    const text = fc.string({ unit: pieces, maxLength: 12 });
    const property = fc.asyncProperty(text, text, text, async (reasoning, content, city) => {
      script = thought(reasoning, `${content}\n\n${callText("get_weather", { city })}`);
      const turns = [];
      for (const stream of [true, false]) {
        const conversation = begin(server, { stream, tools: [WEATHER] });
        conversation.say("Go");
        const turn = await conversation.next();
        turns.push([turn.reasoning, turn.content, turn.calls.map((call) => call.input)]);
      }
      expect(turns[0]).toEqual(turns[1]);
      expect(turns[0][2]).toEqual([{ city }]);
    });
    await fc.assert(property, { seed: 1, numRuns: 12 });
  });
});

test("one conversation gives one prompt through all three", async () => {
  const calls = ["Oslo", "Bergen"].map((city) => callText("get_weather", { city })).join("\n");
  const server = await scriptedServer(thought("Two cities.", `Checking.\n\n${calls}`));
  const prompts = [];
  for (const { begin } of APIS) {
    const conversation = begin(server, { system: "Be brief.", tools: [WEATHER] });
    conversation.say("Weather?");
    const [first, second] = (await conversation.next()).calls;
    conversation.result(second.id, "second result");
    conversation.result(first.id, "first result");
    await conversation.next();
    prompts.push(server.runtime.prompts.at(-1));
  }
  expect(new Set(prompts).size).toBe(1);
  expect(prompts[0]).toMatch(/Two cities\.[^]*Bergen[^]*first result[^]*second result/);
});
