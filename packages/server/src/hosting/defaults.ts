// An engine under another name, with defaults for what a request leaves out.

import type { ChatRequest, Conversation, Engine, GenerationOptions } from "@moraine/engine";

export interface Defaults {
  alias?: string;
  generation: GenerationOptions;
  thinking: Omit<ChatRequest, "messages">;
}

export function withDefaults(engine: Engine, { alias, generation, thinking }: Defaults): Engine {
  const overrides: Partial<Engine> = {
    name: alias ?? engine.name,
    chat: (request) => engine.chat(fill(withThinking(request, thinking), generation)),
    complete: (request) => engine.complete(fill(request, generation)),
    countTokens: (given, signal) => engine.countTokens(withThinking(given, thinking), signal),
    render: (given, signal) => engine.render(withThinking(given, thinking), signal),
  };
  return new Proxy(engine, {
    get(_, key: keyof Engine) {
      const member = overrides[key] ?? engine[key];
      return typeof member === "function" ? member.bind(engine) : member;
    },
  });
}

function fill<Request extends object>(request: Request, defaults: object): Request {
  const given = Object.entries(request).filter(([, value]) => value !== undefined);
  return { ...defaults, ...Object.fromEntries(given) } as Request;
}

/** A request has four ways to say whether to think, and each of them outranks both defaults. */
function withThinking<Request extends Conversation>(
  request: Request,
  defaults: Defaults["thinking"],
): Request {
  const variables = request.templateVariables;
  const switched = request.thinking ?? variables?.enable_thinking;
  const effort = request.reasoningEffort ?? variables?.reasoning_effort;
  const effortApplies =
    effort == null && (switched == null || (switched && defaults.reasoningEffort !== "none"));
  return fill(request, {
    ...defaults,
    thinking: switched == null && effort == null ? defaults.thinking : undefined,
    reasoningEffort: effortApplies ? defaults.reasoningEffort : undefined,
  });
}
