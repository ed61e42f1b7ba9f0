// The Responses protocol has namespaces and free-text tools; the model knows plain functions only.

import type { Tool } from "@moraine/engine";
import { z } from "zod";
import { joinTexts } from "../content.ts";
import { array, jsonObject, maybe, name, variants } from "../schema.ts";

const description = maybe(z.string());
const callable = [
  z.object({
    type: z.literal("function"),
    name,
    description,
    parameters: maybe(jsonObject),
    strict: maybe(z.boolean()),
  }),
  z.object({
    type: z.literal("custom"),
    name,
    description,
    format: maybe(z.object({ syntax: maybe(z.string()), definition: maybe(z.string()) })),
  }),
] as const;

/** Hosted tools, such as web search, are skipped. */
export const toolList = array(
  variants([
    ...callable,
    z.object({ type: z.literal("namespace"), name, tools: array(variants(callable)) }),
  ]),
);

/** A tool as the client knows it. */
interface ToolIdentity {
  name: string;
  namespace?: string;
  custom?: boolean;
}

const freeText = (pattern?: string) => ({
  type: "object",
  properties: { input: { type: "string", ...(pattern && { pattern: `^(?:${pattern})$` }) } },
  required: ["input"],
});

export function modelName({ name, namespace }: ToolIdentity): string {
  return namespace ? `${namespace}__${name}` : name;
}

export class Toolbox {
  readonly #entries = new Map<string, { tool: Tool; identity: ToolIdentity }>();

  get tools(): Tool[] {
    return Array.from(this.#entries.values(), ({ tool }) => tool);
  }

  /** A tool that is declared again replaces the earlier one. */
  add(list: z.output<typeof toolList>, namespace?: string): void {
    for (const given of list) {
      if (given.type === "namespace") this.add(given.tools, given.name);
      if (given.type !== "function" && given.type !== "custom") continue;
      const identity = { name: given.name, namespace, custom: given.type === "custom" };
      const tool = { name: modelName(identity), ...describe(given) };
      this.#entries.set(tool.name, { tool, identity });
    }
  }

  identify(called: string): ToolIdentity {
    return this.#entries.get(called)?.identity ?? { name: called };
  }
}

function describe(given: z.output<(typeof callable)[number]>): Omit<Tool, "name"> {
  if (given.type === "function") {
    return { description: given.description, parameters: given.parameters, strict: given.strict };
  }
  const { syntax, definition: grammar } = given.format ?? {};
  if (syntax === "regex") {
    return { description: given.description, parameters: freeText(grammar), strict: true };
  }
  const rules = grammar && `The input follows this grammar:\n${grammar}`;
  return { description: joinTexts([given.description, rules]), parameters: freeText() };
}

export function freeTextArguments(input: string): string {
  return JSON.stringify({ input });
}

/** Takes the text out of a free-text call's arguments, as they arrive. */
export class FreeTextReader {
  #unread = "";
  #inside = false;

  read(piece: string): string {
    this.#unread += piece;
    this.#inside ||= this.#take(/^\s*\{\s*"[^"]*"\s*:\s*"/) !== "";
    if (!this.#inside) return "";
    // This stops short of half an escape, and for good at the closing quote.
    const text = this.#take(/^(?:[^"\\]+|\\[^u]|\\u[\da-f]{4})*/i);
    return JSON.parse(`"${text}"`) as string;
  }

  #take(pattern: RegExp): string {
    const taken = pattern.exec(this.#unread)?.[0] ?? "";
    this.#unread = this.#unread.slice(taken.length);
    return taken;
  }
}
