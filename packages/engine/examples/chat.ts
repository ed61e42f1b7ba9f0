// Streams one reply from the built-in demo model, then asks a follow-up.

import { DEMO_MODEL, loadModel, type Message } from "@moraine/engine";

const engine = await loadModel(DEMO_MODEL, { context: 1024 });
try {
  const messages: Message[] = [{ role: "user", content: "What is a volcano?" }];
  for await (const event of await engine.chat({ messages, temperature: 0 })) {
    if (event.type === "content") process.stdout.write(event.text);
    if (event.type === "done") messages.push(event.reply);
  }

  messages.push({ role: "user", content: "What is a glacier?" });
  const { content, usage } = await (await engine.chat({ messages, temperature: 0 })).reply();
  process.stdout.write(`\n${content}\n${usage.cachedTokens} prompt tokens were cached.\n`);
} finally {
  await engine.dispose();
}
