// The grammar of a whole reply that must be JSON or a tool call. Its reasoning stays free.

import type { JsonSchema, Tool } from "../conversation.ts";
import * as markup from "../markup.ts";
import { constantsOf, propertiesOf, SchemaGrammar, space } from "./json-schema.ts";
import {
  choice,
  empty,
  list,
  literal,
  members,
  optional,
  repeat,
  type Rule,
  sequence,
  through,
} from "./rules.ts";

export interface ForcedReply {
  thinking: markup.ThinkingState;
  /** The reply is JSON of this schema, or calls to these tools, or either if both are given. */
  jsonSchema: JsonSchema | undefined;
  tools: readonly Tool[];
  callForm: markup.CallForm;
  mostCalls: number;
}

export function replyGrammar(reply: ForcedReply): Rule {
  const { thinking, jsonSchema, tools } = reply;
  const answers = [];
  if (jsonSchema) answers.push(new SchemaGrammar(jsonSchema, true).value(jsonSchema));
  if (tools.length > 0) answers.push(calls(reply));

  const reasoning = sequence(through(markup.THINK_CLOSE), repeat(literal("\n"), 0, 2));
  const before = {
    open: reasoning,
    optional: optional(sequence(markup.THINK_OPEN, reasoning)),
    none: empty,
  };
  return sequence(before[thinking], choice(answers));
}

function calls({ tools, callForm, mostCalls }: ForcedReply): Rule {
  const call = choice(tools.map(callForm === "xml" ? xmlCall : jsonCall));
  if (callForm === "list") {
    const items = list(() => call, sequence(",", space), 1, mostCalls);
    return sequence(markup.CALL_LIST_OPEN, "[", items, "]");
  }
  const tagged = sequence(markup.CALL_OPEN, "\n", call, "\n", markup.CALL_CLOSE);
  return list(() => tagged, literal("\n"), 1, mostCalls);
}

/** The grammar of a tool's parameters, and the shapes of object that they may take. */
function readParameters({ parameters }: Tool): { grammar: SchemaGrammar; shapes: JsonSchema[] } {
  const root = parameters ?? { additionalProperties: false };
  const grammar = new SchemaGrammar(root, false);
  const shapes = grammar.cases(root).filter((shape) => shape.type === "object");
  return { grammar, shapes: shapes.length > 0 ? shapes : [{ type: "object" }] };
}

function jsonCall(tool: Tool): Rule {
  const { grammar, shapes } = readParameters(tool);
  const values = choice(shapes.map((shape) => grammar.value(shape)));
  return sequence(`{"name": ${JSON.stringify(tool.name)}, "arguments": `, values, "}");
}

function xmlCall(tool: Tool): Rule {
  const { grammar, shapes } = readParameters(tool);
  const parameters = (shape: JsonSchema) =>
    propertiesOf(shape).map(({ name, schema, required }) => ({
      rule: sequence(`${markup.PARAMETER_OPEN}${name}>\n`, xmlValue(grammar, schema), "\n"),
      required,
    }));
  const body = choice(shapes.map((shape) => members(parameters(shape), empty, false)));
  return sequence(`${markup.FUNCTION_OPEN}${tool.name}>\n`, body, markup.FUNCTION_CLOSE);
}

/** A value and its closing tag. Strings are bare; all else is JSON. */
function xmlValue(grammar: SchemaGrammar, schema: unknown): Rule {
  const closer = `\n${markup.PARAMETER_CLOSE}`;
  const anyText = through(closer, 1);
  const options = grammar.cases(schema).flatMap((one) => {
    if (one.type === "string") {
      return constantsOf(one)?.map((text) => literal(`${text as string}${closer}`)) ?? anyText;
    }
    const json = grammar.case(one);
    return json ? sequence(json, closer) : [];
  });
  return options.length > 0 ? choice(options) : anyText;
}
