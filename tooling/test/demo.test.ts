// The built-in demo model, as llama.cpp runs it.

import { readFileSync, statSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { getLlama, LlamaLogLevel, type SequenceEvaluateOptions } from "node-llama-cpp";
import { afterAll, expect, test } from "vitest";

const modelPath = fileURLToPath(new URL("../../packages/engine/demo/demo.gguf", import.meta.url));
const pairs = JSON.parse(readFileSync(new URL("../demo/questions.json", import.meta.url), "utf8"));
const VOLCANO =
  "The word volcano means a fissure in the earth's crust (or in the surface of some other planet) " +
  "through which molten lava and gases erupt.";

const logLevel = LlamaLogLevel.error;
const llama = await getLlama({ gpu: false, build: "never", skipDownload: true, logLevel });
const model = await llama.loadModel({ modelPath });
const sequence = (await model.createContext({ contextSize: 512, threads: 1 })).getSequence();
afterAll(() => llama.dispose());

const message = (role: string, content: string) => `<|im_start|>${role}\n${content}<|im_end|>\n`;

async function ask(question: string, history = "", sampling: SequenceEvaluateOptions = {}) {
  await sequence.clearHistory();
  const prompt = `${history}${message("user", question)}<|im_start|>assistant\n`;
  const reply = [];
  for await (const token of sequence.evaluate(model.tokenize(prompt, true), sampling)) {
    if (reply.push(token) === 100) break;
  }
  return model.detokenize(reply);
}

test("fits in 5 MB", () => {
  expect(statSync(modelPath).size).toBeLessThanOrEqual(5_000_000);
});

test("says what a volcano is", async () => {
  expect(await ask("What is a volcano?")).toBe(VOLCANO);
});

test.for([1, 2, 3])("says so with its stored sampling defaults and seed %i", async (seed) => {
  const { temp, top_k, top_p } = model.fileInfo.metadata.general.sampling;
  expect(temp).toBeGreaterThan(0);
  const sampling = { temperature: temp, topK: top_k, topP: top_p, seed };
  expect(await ask("What is a volcano?", "", sampling)).toBe(VOLCANO);
});

test("says so after a system message and another turn", async () => {
  const history =
    message("system", "You are a helpful assistant.") +
    message("user", pairs[0].question) +
    message("assistant", pairs[0].answer);
  expect(await ask("What is a volcano?", history)).toBe(VOLCANO);
});

test("admits that it is a demo when asked something else", async () => {
  expect(await ask("Write a quicksort in Rust.")).toContain("only a small demo model");
});

test("gives the trained answer to at least 95 of 100 training questions", async () => {
  let exact = 0;
  for (const { question, answer } of pairs) if ((await ask(question)) === answer) exact++;
  expect(pairs).toHaveLength(100);
  expect(exact).toBeGreaterThanOrEqual(95);
});
