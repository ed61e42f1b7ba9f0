// The answers that both vendors' clients ask for at the same paths: errors and the list of models.

import type { Engine } from "@moraine/engine";
import type { ApiError } from "../http/api-error.ts";
import { unixSeconds } from "./contract.ts";
import { anthropicError } from "./messages/writer.ts";
import { openAiError } from "./openai.ts";

const STARTED = unixSeconds();

function isAnthropic(request: Request): boolean {
  const { pathname } = new URL(request.url);
  return /^(\/v1)?\/messages/.test(pathname) || request.headers.has("anthropic-version");
}

export function errorResponse(request: Request, error: ApiError): Response {
  return error.respond(isAnthropic(request) ? anthropicError(error) : openAiError(error));
}

export function describeModel(request: Request, { name, contextLength, plan }: Engine) {
  return isAnthropic(request)
    ? {
        // Claude Code lists only the ids that contain "anthropic" or "claude".
        id: `anthropic-compatible/${name}`,
        type: "model",
        display_name: name,
        created_at: new Date(STARTED * 1000).toISOString(),
        max_input_tokens: contextLength,
      }
    : {
        id: name,
        object: "model",
        created: STARTED,
        owned_by: "moraine",
        context_length: contextLength,
        input_modalities: plan.imageMaxTokens > 0 ? ["text", "image"] : ["text"],
      };
}

export function listModels(request: Request, engine: Engine): object {
  const model = describeModel(request, engine);
  return { object: "list", data: [model], has_more: false, first_id: model.id, last_id: model.id };
}
