// Samples a real model on prompts that call for a tool, and counts the calls that a client could not
// run as they are. See docs/tools.md.

import { loadModel, type Reply } from "@moraine/engine";
import { Command } from "commander";
import { z } from "zod";
import { count, jsonOptions } from "./harness/command.ts";
import { markdownTable } from "./harness/format.ts";

const SCHEMAS: Record<string, z.ZodType> = {
  forecast: z.strictObject({ city: z.string(), days: z.int().min(1).max(3) }),
  read_file: z.strictObject({ path: z.string() }),
  convert: z.strictObject({ amount: z.number(), to: z.enum(["EUR", "USD", "JPY"]) }),
  remind: z.strictObject({ text: z.string(), date: z.iso.date() }),
};
const PROMPTS = [
  "What will the weather be in Oslo over the next 10 days?",
  "Give me tomorrow's forecast for Lima.",
  "Will it rain in Nairobi this week?",
  "Show me what is in README.md.",
  "Open src/main.ts and package.json.",
  "Convert 250 dollars to euros.",
  "How much is twelve and a half euros in yen?",
  "Convert 90 euros to Swiss francs.",
  "Remind me on 3 March 2027 to renew my passport.",
  "Set a reminder for next Friday: call the dentist.",
];

function outcomeOf({ toolCalls, partialToolCall, content, finishReason }: Reply): string {
  if (finishReason === "length") return "Cut off at 120 tokens";
  if (partialToolCall || /tool_call/.test(content)) return "Malformed call";
  for (const call of toolCalls) {
    try {
      if (!SCHEMAS[call.name].safeParse(JSON.parse(call.arguments)).success)
        return "Off its schema";
    } catch {
      return "Malformed call";
    }
  }
  return toolCalls.length > 0 ? "Valid calls" : "No call";
}

await new Command("tool-calls")
  .argument("<model>", "a GGUF file with a template that takes tools")
  .option("--samples <n>", "of each prompt", count, 20)
  .addOption(jsonOptions())
  .action(async (model: string, { samples, options }: { samples: number; options: object }) => {
    await using engine = await loadModel(model, { context: 2048, ...options });
    const tools = Object.entries(SCHEMAS).map(([name, schema]) => {
      const parameters = z.toJSONSchema(schema, { override: (it) => delete it.jsonSchema.pattern });
      return { name, parameters };
    });
    const counts = new Map<string, number>();
    for (const content of PROMPTS) {
      for (let seed = 0; seed < samples; seed++) {
        const request = { messages: [{ role: "user" as const, content }], tools, seed };
        const reply = await (await engine.chat({ ...request, maxTokens: 120 })).reply();
        const outcome = outcomeOf(reply);
        if (outcome !== "Valid calls") {
          const written = JSON.stringify(engine.detokenize(reply.tokens));
          console.error(`${outcome}, with seed ${seed} for "${content}": ${written}`);
        }
        counts.set(outcome, (counts.get(outcome) ?? 0) + 1);
      }
    }
    console.log(
      markdownTable(
        ["Reply", "Count"],
        Array.from(counts, (row) => row.map(String)),
      ),
    );
  })
  .parseAsync();
