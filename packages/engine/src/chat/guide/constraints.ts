// Has schemas and grammars prepared on a grammar thread, and remembers the results, since an agent
// sends the same tools with every request.

import { EngineError } from "../../errors.ts";
import type { JsonSchema, Tool } from "../conversation.ts";
import { Recent } from "../../recent.ts";
import { GrammarThread } from "../grammar/threads.ts";
import type { CallForm, Parameters } from "../schema/prepare.ts";

/** Characters of a schema or a grammar. */
const LARGEST = 2 ** 20;
/** Requests that may prepare at once. Each has a thread, so the others wait. */
const MOST_PREPARING = 2;
const NO_PARAMETERS = { type: "object", properties: {} };

const parametersOf = new Recent<Parameters>(4 * LARGEST);
const grammarOf = new Recent<string>(LARGEST);
const waiting: (() => void)[] = [];
let preparing = 0;

/** What binds the content of a reply. */
export interface Format {
  readonly grammar: string;
  /** As text, if the grammar is a schema's. */
  readonly schema?: string;
}

/** Runs `work` with a thread, which it gets only if it asks for one. */
async function withThread<T>(work: (thread: () => GrammarThread) => Promise<T>): Promise<T> {
  if (++preparing > MOST_PREPARING) await new Promise<void>((wake) => waiting.push(wake));
  let thread: GrammarThread | undefined;
  try {
    return await work(() => (thread ??= GrammarThread.take()));
  } finally {
    thread?.[Symbol.dispose]();
    preparing--;
    waiting.shift()?.();
  }
}

function withinLimit(text: string): string {
  if (text.length <= LARGEST) return text;
  const message = `the schema or grammar has ${text.length} characters, and at most ${LARGEST} are enforced`;
  throw new EngineError("invalid-input", message);
}

/** `written` is the start of the content, if the prompt holds that. */
export async function prepareFormat(
  { jsonSchema, grammar: gbnf }: { jsonSchema?: JsonSchema; grammar?: string },
  written: string,
  signal: AbortSignal | undefined,
): Promise<Format | undefined> {
  if (jsonSchema && gbnf !== undefined)
    throw new EngineError("invalid-input", "give either a JSON schema or a grammar, not both");
  const schema = jsonSchema && JSON.stringify(jsonSchema);
  const source = schema ?? gbnf;
  if (source === undefined) return undefined;
  const task = schema === undefined ? "translateGbnf" : "prepareReply";
  const key = task + withinLimit(source);
  const known = grammarOf.get(key);
  if (known && !written) return { grammar: known, schema };

  return await withThread(async (thread) => {
    const grammar = known ?? (await thread().run([task, source], signal));
    if (await thread().run(["start", grammar, Buffer.from(written).toString("latin1")], signal))
      return { grammar: grammarOf.set(key, grammar), schema };
    throw new EngineError("invalid-input", "the message to continue does not start in that format");
  });
}

/** The tools that one reply may call. */
export class Toolset {
  readonly names: readonly string[];
  readonly #tools: ReadonlyMap<string, Tool>;

  constructor(
    tools: readonly Tool[],
    private readonly form: CallForm,
  ) {
    this.#tools = new Map(tools.map((tool) => [tool.name, tool]));
    this.names = [...this.#tools.keys()];
  }

  /** Refuses a strict tool that cannot be enforced. The others are prepared when they are called. */
  async prepare(signal: AbortSignal | undefined): Promise<void> {
    const isNew = (tool: Tool) => tool.strict && !parametersOf.get(this.#key(tool));
    const unknown = [...this.#tools.values()].filter(isNew);
    if (this.names.length > 0) GrammarThread.warm();
    if (unknown.length === 0) return;
    await withThread(async (thread) => {
      for (const { name } of unknown) await this.parameters(name, thread, signal);
    });
  }

  async parameters(
    name: string,
    thread: () => GrammarThread,
    signal: AbortSignal | undefined,
  ): Promise<Parameters> {
    const tool = this.#tools.get(name)!;
    const key = this.#key(tool);
    const prepare = async (schema: string) => {
      const task = [
        "prepareParameters",
        withinLimit(schema),
        this.form,
        Boolean(tool.strict),
      ] as const;
      return parametersOf.set(key, await thread().run([...task], signal));
    };
    try {
      return parametersOf.get(key) ?? (await prepare(schemaOf(tool)));
    } catch (error) {
      if (!(error instanceof EngineError) || error === signal?.reason) throw error;
      if (!tool.strict) return parametersOf.set(key, { ...(await prepare("{}")), isExact: false });
      throw new EngineError(error.code, `the strict tool "${name}": ${error.message}`);
    }
  }

  /**
   * What is wrong with a call's arguments, if anything. A tool that is not strict is checked only
   * if its call was written without the mask, and only if the mask would have enforced all of it.
   */
  async problemWith(
    call: { name: string; json: string; wasGuided: boolean },
    thread: () => GrammarThread,
    signal: AbortSignal | undefined,
  ): Promise<string | undefined> {
    const tool = this.#tools.get(call.name)!;
    const isChecked =
      tool.strict ||
      (!call.wasGuided && (await this.parameters(call.name, thread, signal)).isExact);
    return isChecked ? await thread().run(["check", schemaOf(tool), call.json], signal) : undefined;
  }

  #key(tool: Tool): string {
    return `${this.form} ${Boolean(tool.strict)} ${schemaOf(tool)}`;
  }
}

function schemaOf({ parameters }: Tool): string {
  return JSON.stringify(parameters ?? NO_PARAMETERS);
}
