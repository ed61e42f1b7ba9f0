// A client in a process of its own, so that its parsing is not charged to the server's thread.
// For each message from its parent it streams one chat completion, and answers with the timing.

import OpenAI from "openai";

export interface StreamOrder {
  url: string;
  body: Omit<OpenAI.ChatCompletionCreateParams, "model" | "stream"> & { ignore_eos: boolean };
}

export interface StreamTiming {
  /** From sending the request to the first text, and to the end. */
  firstSeconds: number;
  endSeconds: number;
  content: string;
  usage: OpenAI.CompletionUsage;
}

async function time({ url, body }: StreamOrder): Promise<StreamTiming> {
  const client = new OpenAI({ baseURL: `${url}/v1`, apiKey: "none", maxRetries: 0 });
  const started = performance.now();
  const elapsed = (): number => (performance.now() - started) / 1000;
  const streaming = {
    model: "any",
    stream: true as const,
    stream_options: { include_usage: true },
  };
  let [firstSeconds, content] = [NaN, ""];
  let usage!: OpenAI.CompletionUsage;
  for await (const chunk of await client.chat.completions.create({ ...body, ...streaming })) {
    content += chunk.choices[0]?.delta.content ?? "";
    if (content) firstSeconds ||= elapsed();
    usage = chunk.usage ?? usage;
  }
  return { firstSeconds, endSeconds: elapsed(), content, usage };
}

process.on("message", (order: StreamOrder) => {
  void time(order).then((timing) => process.send?.(timing));
});
