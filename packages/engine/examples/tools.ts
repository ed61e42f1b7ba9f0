// One round with a tool. The demo model knows no tools, so pass a model's path as the argument.

import { loadModel, type Message, type Tool } from "@moraine/engine";

const weather: Tool = {
  name: "weather",
  description: "Gives the current weather in a city.",
  parameters: { type: "object", properties: { city: { type: "string" } }, required: ["city"] },
};

const engine = await loadModel(process.argv[2]);
const messages: Message[] = [{ role: "user", content: "What is the weather in Oslo?" }];
const reply = await (await engine.chat({ messages, tools: [weather] })).reply();
messages.push(reply);
for (const call of reply.toolCalls) {
  const { city } = JSON.parse(call.arguments) as { city: string };
  messages.push({ role: "tool", toolCallId: call.id, content: `${city}: 4 °C, rain` });
}
console.log((await (await engine.chat({ messages, tools: [weather] })).reply()).content);
await engine.dispose();
