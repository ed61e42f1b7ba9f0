// Mounts the API under /llm in another hono app, and asks it one question.

import { DEMO_MODEL, loadModel } from "@moraine/engine";
import { createApp } from "@moraine/server";
import { Hono } from "hono";

await using engine = await loadModel(DEMO_MODEL);
const app = new Hono().mount("/llm", createApp(engine).fetch);

const messages = [{ role: "user", content: "What is a volcano?" }];
const response = await app.request("/llm/v1/chat/completions", {
  method: "POST",
  body: JSON.stringify({ messages, temperature: 0 }),
});
const { choices } = (await response.json()) as { choices: { message: { content: string } }[] };
console.log(choices[0].message.content);
