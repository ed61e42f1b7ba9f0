// The tools of a Messages request. Those that arrive during a conversation are described where they
// arrive: adding them to the list at the prompt's start would lose all that is cached.

import { stringifyJson, type Tool } from "@moraine/engine";
import { z } from "zod";
import { jsonObject, maybe, name } from "../schema.ts";

export const toolDefinition = z.object({
  type: maybe(z.string()),
  name: maybe(name),
  description: maybe(z.string()),
  input_schema: maybe(jsonObject),
  strict: maybe(z.boolean()),
  defer_loading: maybe(z.boolean()),
});
type Definition = z.output<typeof toolDefinition>;

export class ToolCatalogue {
  readonly #tools = new Map<string, Tool>();

  constructor(definitions: readonly Definition[]) {
    // A search that the API would host is not offered, so nothing could find a deferred tool.
    const unfindable = definitions.some(({ type }) => type?.startsWith("tool_search_"));
    for (const given of definitions) this.#add(given, !unfindable && Boolean(given.defer_loading));
  }

  get tools(): Tool[] {
    return [...this.#tools.values()];
  }

  /** Adds a tool that a message defines, or replaces one of its name. Gives the message's text. */
  define(given: Definition): string | undefined {
    const tool = this.#add(given, this.#tools.get(given.name ?? "")?.deferred ?? true);
    return tool && this.announce(tool.name);
  }

  /** The text of a message that makes a tool available. */
  announce(toolName: string): string {
    const news = `The tool ${toolName} is now available.`;
    const tool = this.#tools.get(toolName);
    if (!tool?.deferred) return news;
    const head = `"name": ${JSON.stringify(toolName)}, "description": ${JSON.stringify(tool.description ?? "")}`;
    return `${news}\n{${head}, "parameters": ${stringifyJson(tool.parameters ?? {})}}`;
  }

  /** Tools with a type of their own, such as web search, come without a schema and are left out. */
  #add(given: Definition, deferred: boolean): Tool | undefined {
    const { type = "custom", name = "", description, input_schema: parameters, strict } = given;
    if (type !== "custom" && !parameters) return undefined;
    const tool = { name, description, parameters, strict, deferred };
    this.#tools.set(name, tool);
    return tool;
  }
}
