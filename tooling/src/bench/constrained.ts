// What constraining tool calls costs, with the real size of vocabulary and no model: the time before
// the first token, and that of each token inside a call. See docs/tools.md.

import type { ChatRequest, Tool } from "@moraine/engine";
import { loadLanguage } from "../../../packages/engine/src/chat/language.ts";
import { Prompter } from "../../../packages/engine/src/chat/prompter.ts";
import { median } from "../statistics.ts";
import { PRESET_DIMS } from "../synth/dims.ts";
import { tokenizerMetadata } from "../synth/tokenizer.ts";
import { markdownTable } from "./harness/format.ts";

const [TOOLS, CANDIDATES, ROUNDS] = [200, 1024, 9];
const TEMPLATE = `{% for tool in tools %}{{ tool | tojson }}\n{% endfor %}{# tool_calls: FORM #}
{%- for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor -%}
<|im_start|>assistant\n`;

const text = "const value = compute(first, second); // keeps the order\n".repeat(20);
const values = { path: "src/main.ts", content: text, mode: "append", line: 120 };
const parameter = ([name, value]: [string, unknown]): string =>
  `<parameter=${name}>\n${String(value)}\n</parameter>\n`;
const FORMS = {
  XML: {
    marker: "<function=",
    call: `<function=tool7>\n${Object.entries(values).map(parameter).join("")}</function>`,
  },
  JSON: { marker: "", call: `{"name": "tool7", "arguments": ${JSON.stringify(values)}}` },
};

const tools = Array.from({ length: TOOLS }, (_, i): Tool => {
  const properties = {
    path: { type: "string", description: `The file of tool ${i}.` },
    content: { type: "string", maxLength: 524_288 },
    mode: { enum: ["append", "replace"] },
    line: { type: "integer", minimum: 1, maximum: 1000 + i },
  };
  const parameters = { type: "object", properties, required: ["path", "content"] };
  return { name: `tool${i}`, description: "Edits a file.", parameters, strict: true };
});

async function timed<T>(work: () => Promise<T>): Promise<[T, number]> {
  const started = performance.now();
  return [await work(), performance.now() - started];
}

/** Milliseconds to prepare a request, and for each token of its reply. */
async function run(prompter: Prompter, request: ChatRequest, script: readonly number[]) {
  const [jobs, preparing] = await timed(() => prompter.chat(request));
  using decoding = jobs(0).sampler;
  await decoding.start({ signal: new AbortController().signal, onPart() {} }, 0);
  const ids = Int32Array.from({ length: CANDIDATES }, (_, i) => 200_000 + i);
  const logits = Float32Array.from(ids, (_, i) => (i === 0 ? 30 : -i / 100));
  const [, writing] = await timed(async () => {
    for (const [position, token] of script.entries()) {
      ids[0] = token;
      const picked = await decoding.pick({ ids, logits, floor: -11 }, position);
      if (picked !== token) throw new Error(`token ${position} of the call was refused`);
      decoding.accept(token);
      await decoding.take(token);
    }
  });
  return { preparing, perToken: writing / script.length };
}

const rows = [];
for (const [form, { marker, call }] of Object.entries(FORMS)) {
  const entries = Object.entries(tokenizerMetadata(PRESET_DIMS.full, "qwen35"));
  const metadata = new Map(entries.map(([key, { value }]) => [key, value]));
  const chatTemplate = TEMPLATE.replace("FORM", marker);
  const language = (await loadLanguage(metadata, { chatTemplate }))!;
  const limits = { contextLength: 131_072, vocabularySize: PRESET_DIMS.full.vocab };
  const prompter = new Prompter(language, limits);
  const script = await prompter.tokenize(`<tool_call>\n${call}\n</tool_call>`, {});
  const request: ChatRequest = { messages: [{ role: "user", content: "Go on." }], tools };

  const first = await run(prompter, request, script);
  const rounds: number[][] = [];
  for (let round = 0; round < ROUNDS; round++) {
    const [, rendering] = await timed(() => prompter.countTokens(request));
    const free = await run(prompter, { ...request, tools: [] }, script);
    const bound = await run(prompter, request, script);
    rounds.push([bound.preparing - rendering, bound.perToken - free.perToken]);
  }
  const [added, perToken] = [0, 1].map((i) => median(rounds.map((round) => round[i])));
  const share = `${((100 * perToken) / 4).toFixed(1)}%`;
  rows.push([form, first.preparing.toFixed(0), added.toFixed(1), perToken.toFixed(3), share]);
}
const header = ["Calls", "New tools, ms", "Known tools, ms", "Each token, ms", "At 250 tokens/s"];
console.log(markdownTable(header, rows));
