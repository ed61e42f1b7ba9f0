// `moraine run`: one reply to one prompt.

import { EngineError, type JsonSchema, parseJson } from "@moraine/engine";
import { type Command, Option } from "commander";
import { readBytes, readText } from "../files.ts";
import { repeated } from "../flags.ts";
import { DEMO_NOTE, load, modelCommand } from "../loading.ts";
import {
  addReplyFlags,
  chatRequest,
  generationOptions,
  type ReplyFlags,
  showReply,
  summary,
} from "../replying.ts";
import type { Terminal } from "../terminal.ts";

interface RunFlags extends ReplyFlags {
  prompt?: string;
  promptFile?: string;
  image?: string[];
  raw?: boolean;
  ignoreEos?: boolean;
  jsonSchema?: string;
  json?: boolean;
}

export function runCommand(terminal: Terminal): Command {
  const command = modelCommand("run", "answer one prompt")
    .option("-p, --prompt <text>", "the prompt (default: read from a pipe)")
    .addOption(
      new Option("-f, --prompt-file <file>", "read the prompt from a file").conflicts("prompt"),
    )
    .option("--image <file>", "show a picture before the prompt; may be repeated", repeated)
    .addOption(
      new Option("--raw", "continue the text, without the chat template").conflicts([
        "image",
        "system",
        "think",
        "effort",
      ]),
    )
    .option("--ignore-eos", "keep going past the end of the model's turn")
    .option("--json-schema <file>", "force the reply to be JSON of this schema")
    .option("--json", "print the text, the tokens and the statistics as JSON");
  return addReplyFlags(command).action((model: string | undefined, flags: RunFlags) =>
    run(terminal, model, flags),
  );
}

async function run(terminal: Terminal, model: string | undefined, flags: RunFlags): Promise<void> {
  const prompt = await readPrompt(terminal, flags);
  const jsonSchema =
    flags.jsonSchema === undefined ? undefined : await readSchema(terminal, flags.jsonSchema);
  const files = await Promise.all((flags.image ?? []).map(readBytes));
  const images = files.map((data) => ({ type: "image", data }) as const);
  const content = images.length > 0 ? [...images, { type: "text", text: prompt } as const] : prompt;
  using interruption = terminal.interruption();
  const { signal } = interruption;
  await using engine = await load(terminal, model, flags, { signal, promptCacheGib: 0 });
  if (images.length > 0 && engine.plan.imageMaxTokens === 0) {
    throw new EngineError(
      "unsupported",
      "--image needs the model's projector; name its mmproj file with --mmproj",
    );
  }

  const onPromptProgress = terminal.progress("Reading the prompt");
  const options = { ignoreEos: flags.ignoreEos, jsonSchema, signal, onPromptProgress };
  const generation = await (flags.raw
    ? engine.complete({ ...generationOptions(flags), ...options, prompt })
    : engine.chat({ ...chatRequest(flags, [{ role: "user", content }]), ...options }));

  if (flags.json) {
    const {
      content: text,
      reasoning,
      tokens,
      finishReason,
      usage,
      stats,
    } = await generation.reply();
    return terminal.printJson({ text, reasoning, tokens, finishReason, usage, stats });
  }
  const reply = await showReply(terminal, generation);
  terminal.aside(`[${summary(reply)}]\n${model === undefined ? `${DEMO_NOTE}\n` : ""}`);
}

async function readPrompt(terminal: Terminal, { prompt, promptFile }: RunFlags): Promise<string> {
  if (prompt !== undefined) return prompt;
  if (promptFile !== undefined) return await readText(terminal, promptFile);
  const piped = terminal.host.stdin.isTTY ? "" : await readText(terminal, "-");
  if (piped) return piped;
  throw new EngineError(
    "invalid-input",
    "there is no prompt; give -p TEXT or -f FILE, or pipe one in",
  );
}

async function readSchema(terminal: Terminal, path: string): Promise<JsonSchema> {
  const text = await readText(terminal, path);
  try {
    return parseJson(text) as JsonSchema;
  } catch (error) {
    const reason = (error as Error).message.replace(/\s+/g, " ");
    throw new EngineError("invalid-input", `${path} is not JSON: ${reason}`);
  }
}
