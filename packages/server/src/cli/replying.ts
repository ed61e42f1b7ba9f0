// The flags that shape a reply, and showing one as it is written.

import type {
  ChatRequest,
  Generation,
  GenerationOptions,
  Reply,
  SamplingOptions,
} from "@moraine/engine";
import { type Command, Option } from "commander";
import { EFFORTS } from "../protocols/fields.ts";
import {
  anyInteger,
  anyNumber,
  fraction,
  integer,
  notNegative,
  positive,
  repeated,
} from "./flags.ts";
import { formatCount, formatRate } from "./format.ts";
import type { Terminal } from "./terminal.ts";

export interface ReplyFlags extends SamplingOptions {
  maxTokens?: number;
  stop?: string[];
  system?: string;
  think?: boolean;
  thinkingBudget?: number;
  effort?: ChatRequest["reasoningEffort"];
}

export function addReplyFlags(command: Command): Command {
  return addRequestFlags(command.option("--system <text>", "a system message"));
}

/** The flags for what a request to the server can set too. */
export function addRequestFlags(command: Command): Command {
  return command
    .option(
      "-n, --max-tokens <n>",
      "the longest reply (default: the rest of the context)",
      integer(0),
    )
    .option("--stop <text>", "end the reply before this text; may be repeated", repeated)
    .option("--think", "reason before answering, if the model can")
    .option("--no-think", "answer at once")
    .addOption(new Option("--effort <level>", "how hard to reason").choices(EFFORTS))
    .option("--thinking-budget <n>", "close the reasoning after this many tokens", integer(0))
    .optionsGroup("Sampling (the defaults come from the model):")
    .option("--temperature <t>", "0 always picks the best token", notNegative)
    .option("--top-k <n>", "keep the n best tokens; 0 keeps all", integer(0))
    .option("--top-p <p>", "keep the best tokens that add up to this probability", fraction)
    .option(
      "--min-p <p>",
      "drop tokens under this fraction of the best one's probability",
      fraction,
    )
    .option("--repetition-penalty <x>", "divide the logits of repeated tokens", positive)
    .option("--presence-penalty <x>", "subtract from the logits of repeated tokens", anyNumber)
    .option("--frequency-penalty <x>", "the same, for each repetition", anyNumber)
    .option("--seed <n>", "make the reply repeatable", anyInteger);
}

export function generationOptions(flags: ReplyFlags): GenerationOptions {
  const { maxTokens, stop, temperature, topK, topP, minP, seed } = flags;
  const { repetitionPenalty, presencePenalty, frequencyPenalty } = flags;
  const penalties = { repetitionPenalty, presencePenalty, frequencyPenalty };
  return { maxTokens, stop, temperature, topK, topP, minP, seed, ...penalties };
}

export function thinkingOptions(flags: ReplyFlags): Omit<ChatRequest, "messages"> {
  return {
    thinking: flags.think,
    reasoningEffort: flags.effort,
    thinkingBudget: flags.thinkingBudget,
  };
}

/** The request for a conversation so far, which `--system` precedes. */
export function chatRequest(flags: ReplyFlags, turns: ChatRequest["messages"]): ChatRequest {
  return {
    ...generationOptions(flags),
    ...thinkingOptions(flags),
    messages: [{ role: "system", content: flags.system ?? "" }, ...turns],
  };
}

/** Streams the content to stdout, and the reasoning to stderr. */
export async function showReply(terminal: Terminal, generation: Generation): Promise<Reply> {
  let reply!: Reply;
  let openLine: "reasoning" | "content" | undefined;
  try {
    for await (const event of generation) {
      if (event.type === "done") reply = event.reply;
      if (event.type !== "reasoning" && event.type !== "content") continue;
      if (event.type === "reasoning") terminal.aside(event.text);
      else if (openLine === "reasoning") terminal.aside("\n\n");
      if (event.type === "content") terminal.write(event.text);
      openLine = event.type;
    }
  } finally {
    if (openLine === "reasoning") terminal.aside("\n");
    if (openLine === "content") terminal.write("\n");
  }
  return reply;
}

export function summary({ usage, stats, finishReason }: Reply): string {
  const { hits, misses } = stats.cache;
  const read = formatCount(usage.promptTokens - usage.cachedTokens);
  return [
    `read ${read} tokens at ${formatRate(stats.promptTokensPerSecond)}/s`,
    `wrote ${formatCount(usage.outputTokens)} at ${formatRate(stats.decodeTokensPerSecond)}/s`,
    ...(hits + misses > 0 ? [`${Math.round((100 * hits) / (hits + misses))}% cache hits`] : []),
    ...(finishReason === "length" ? ["cut off by -n or --context"] : []),
  ].join(", ");
}
