// Records a model's routing while it answers varied prompts, for `moraine-replay`.
// See tooling/README.md.

import { DEMO_MODEL, loadModel } from "@moraine/engine";
import { Command } from "commander";
import { count } from "./harness/command.ts";
import { SAMPLING } from "./harness/workload.ts";

const LONGEST_REPLY = 256;

const PROMPTS = [
  "Write a Python class for a least-recently-used cache, with tests.",
  "Tell a short story about a lighthouse keeper who finds a letter.",
  "Erkläre ausführlich, wie ein Gletscher entsteht.",
  "What is a volcano?",
  "Write a C function that reverses a linked list, and explain its pointers.",
  "请介绍一下中国的四大发明。",
  "A train covers 120 km at 80 km/h, then 90 km at 60 km/h. Work out its mean speed.",
  "Escribe una receta de tortilla de patatas, paso a paso.",
  "Give a JSON array of five invented customers, with their addresses and orders.",
  "Compare the causes of the French and the American revolutions.",
  "Write a TypeScript function that retries a failed fetch with exponential backoff.",
  "Rédige une lettre pour résilier un abonnement de téléphone.",
];

interface Flags {
  out: string;
  tokens: number;
  threads?: number;
}

async function record(model: string, { out, tokens, threads }: Flags): Promise<void> {
  const options = { routingTrace: out, threads, context: 1024, draft: "off", promptCacheGib: 0 };
  await using engine = await loadModel(model, options);
  for (let seed = 0, left = tokens; left > 0; seed++) {
    const generation = await engine.chat({
      ...SAMPLING,
      messages: [{ role: "user", content: PROMPTS[seed % PROMPTS.length] }],
      maxTokens: Math.min(left, LONGEST_REPLY),
      seed,
    });
    left -= Math.max(1, (await generation.reply()).tokens.length);
  }
}

await new Command("record-routing")
  .argument("[model]", "a GGUF file", DEMO_MODEL)
  .requiredOption("--out <file>", "the trace")
  .option("--tokens <n>", "to generate in all", count, 3000)
  .option("--threads <n>", "CPU threads", count)
  .action(record)
  .parseAsync();
