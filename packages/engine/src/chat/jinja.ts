// Runs a Jinja template as Python's jinja2 would, and within limits. @huggingface/jinja does the
// work. Where it would print something else than Python, the syntax tree is rewritten first.

import { createContext, Script } from "node:vm";
import { Template } from "@huggingface/jinja";

/** A node of the library's syntax tree. */
interface Syntax {
  type: string;
  [field: string]: unknown;
}

/** A value in the library's interpreter. */
interface Value {
  type: string;
  value: unknown;
  toString(): string;
}

/** Nothing else runs during a render, so one that takes longer is stopped. */
const MOST_SECONDS = 5;
/** As in jinja2's sandbox. */
const LONGEST_RANGE = 100_000;

/** The fields that hold a block, and the nodes in a block that print no value of an expression. */
const BLOCKS = ["body", "alternate", "defaultBlock"];
const STATEMENTS = /^(StringLiteral|If|For|Set|Comment|Macro|Break|Continue|\w+Statement)$/;
/** Filters that first turn their operand into text. */
const TEXT_FILTERS = /^(string|trim|upper|lower|capitalize|title|replace)$/;

const HELPERS = {
  python_str: ([value]: Value[]) => str(value),
  python_strs: (values: Value[] | string) => (Array.isArray(values) ? values.map(str) : values),
  python_range(...ends: number[]): number[] {
    const [start, stop, step = 1] = ends.length === 1 ? [0, ...ends] : ends;
    const length = Math.ceil((stop - start) / step);
    if (length > LONGEST_RANGE) throw new Error(`it has a range of over ${LONGEST_RANGE} numbers`);
    return Array.from({ length }, (_, i) => start + i * step);
  },
};

// Only a script can be given a time limit.
const timed = { script: new Script("render()"), context: createContext() };

export class TemplateTimeout extends Error {}

export class Jinja {
  readonly #template: Template;

  constructor(source: string) {
    this.#template = new Template(source.replaceAll("\r\n", "\n"));
    rewrite(this.#template.parsed);
  }

  render(variables: Record<string, unknown>): string {
    timed.context.render = () => this.#template.render({ ...variables, ...HELPERS });
    try {
      return timed.script.runInContext(timed.context, { timeout: 1000 * MOST_SECONDS }) as string;
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== "ERR_SCRIPT_EXECUTION_TIMEOUT") throw error;
      throw new TemplateTimeout(`it runs for over ${MOST_SECONDS} s`);
    } finally {
      timed.context.render = undefined;
    }
  }
}

const identifier = (value: string): Syntax => ({ type: "Identifier", value });
const call = (name: string, ...args: unknown[]): Syntax => ({
  type: "CallExpression",
  callee: identifier(name),
  args,
});
/** A function gets bare values, in which none and undefined look alike. A list's items keep their types. */
const asText = (node: unknown) => call("python_str", { type: "ArrayLiteral", value: [node] });
const orEmpty = (operand: unknown): Syntax => ({
  type: "FilterExpression",
  operand,
  filter: call("default", { type: "ArrayLiteral", value: [] }),
});

function nameOf(node: unknown): string {
  const { callee, value } = node as Syntax;
  return callee ? nameOf(callee) : String(value);
}

function rewrite(tree: unknown): void {
  if (typeof tree !== "object" || tree === null) return;
  for (const part of tree instanceof Map ? tree.values() : Object.values(tree)) rewrite(part);

  const node = tree as Syntax;
  for (const field of BLOCKS) {
    const block = node[field] as Syntax[] | undefined;
    block?.forEach((entry, i) => (block[i] = STATEMENTS.test(entry.type) ? entry : asText(entry)));
  }
  if (node.type === "FilterExpression") {
    const filter = nameOf(node.filter);
    if (TEXT_FILTERS.test(filter)) node.operand = asText(node.operand);
    if (filter === "join") node.operand = call("python_strs", node.operand);
    if (filter === "length") node.operand = orEmpty(node.operand);
  } else if (node.type === "BinaryExpression" && nameOf(node.operator) === "~") {
    [node.left, node.right] = [asText(node.left), asText(node.right)];
  } else if (node.type === "For" && (node.iterable as Syntax).type !== "SelectExpression") {
    node.iterable = orEmpty(node.iterable);
  } else if (node.type === "TestExpression" && nameOf(node.test) === "iterable") {
    node.test = identifier("sequence");
  } else if (node.type === "CallExpression" && nameOf(node.callee) === "range") {
    node.callee = identifier("python_range");
  }
}

function str(given: Value): string {
  if (given.type === "UndefinedValue") return "";
  return given.type === "StringValue" ? (given.value as string) : repr(given);
}

function repr(given: Value): string {
  const { type, value } = given;
  if (type === "NullValue") return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  if (typeof value === "string") return quote(value);
  if (Array.isArray(value)) return `[${value.map(repr).join(", ")}]`;
  if (!(value instanceof Map)) return given.toString();
  const members = Array.from(value, ([key, member]) => `${quote(key)}: ${repr(member)}`);
  return `{${members.join(", ")}}`;
}

function quote(text: string): string {
  if (text.includes("'") && !text.includes('"')) return JSON.stringify(text);
  return `'${JSON.stringify(text).slice(1, -1).replaceAll('\\"', '"').replaceAll("'", "\\'")}'`;
}
