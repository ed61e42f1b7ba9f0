// The thread on which schemas and grammars are prepared, matched and checked. threads.ts starts it.

import { parentPort } from "node:worker_threads";
import { EngineError } from "../../errors.ts";
import { bestAllowed, type Shortlist } from "../../sampling/shortlist.ts";
import { bytesOf, type TokenTable } from "../../text/token-table.ts";
import { type CallForm, prepareParameters, prepareReply } from "../schema/prepare.ts";
import { Validator } from "../schema/validator.ts";
import { translateGbnf } from "./gbnf.ts";
import { Matcher } from "./matcher.ts";
import { Recent } from "../../recent.ts";

const loading = Matcher.load();
const validators = new Recent<Validator>(2 ** 21);
let matcher: Matcher;

const validatorOf = (schema: string) =>
  validators.get(schema) ?? validators.set(schema, new Validator(schema));

/** Bytes cross as Latin-1 text, which is cheaper to send than an array. */
const fromText = (bytes: string) => Buffer.from(bytes, "latin1");

const tasks = {
  prepareReply: (schema: string) => prepareReply(validatorOf(schema)),
  prepareParameters: (schema: string, form: CallForm, strict: boolean) =>
    prepareParameters(validatorOf(schema), form, strict),
  translateGbnf,
  /** What is wrong with some JSON, if anything. */
  check: (schema: string, json: string) => validatorOf(schema).problemWith(json),

  /** False if the grammar does not allow what is written so far. */
  async start(grammar: string, written: string) {
    await matcher.start(grammar);
    return matcher.write(fromText(written));
  },
  /** `written` is what was added since the last task. Without `next`, it asks about the end. */
  allows: (written: string, next: string | undefined) =>
    matcher.write(fromText(written)) &&
    (next === undefined ? matcher.mayEnd() : matcher.allows(fromText(next))),
  best(shortlist: Shortlist, table: TokenTable, endTokens: ReadonlySet<number>) {
    const mayEnd = matcher.mayEnd();
    return bestAllowed(shortlist, (token) => {
      if (endTokens.has(token)) return mayEnd;
      const bytes = bytesOf(table, token);
      return bytes.length > 0 && matcher.allows(bytes);
    });
  },
};

export type Tasks = typeof tasks;
export type Outcome = { result: unknown } | { refusal: string } | { failure: string };

async function run([name, ...values]: [keyof Tasks, ...unknown[]]): Promise<Outcome> {
  try {
    matcher ??= await loading;
    return { result: await (tasks[name] as (...values: unknown[]) => unknown)(...values) };
  } catch (error) {
    return error instanceof EngineError ? { refusal: error.message } : { failure: String(error) };
  }
}

parentPort!.on("message", (task: Parameters<typeof run>[0]) => {
  void run(task).then((outcome) => parentPort!.postMessage(outcome));
});
