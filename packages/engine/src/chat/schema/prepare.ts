// What decoding needs to know of a schema: plain data, which crosses from the grammar thread.

import { EngineError } from "../../errors.ts";
import { ANYTHING, choice, literal } from "../grammar/ebnf.ts";
import { PARAMETER_CLOSE } from "../markup.ts";
import { type Node, SchemaDocument } from "./document.ts";
import { propertySchemas } from "./members.ts";
import { jsonTypeOf, type TypedShape } from "./shapes.ts";
import type { Validator } from "./validator.ts";
import { Values } from "./values.ts";

/** Whether a call's arguments are one JSON object, or bare values between tags. */
export type CallForm = "json" | "xml";

export interface Parameter {
  required: boolean;
  /** The JSON types that it may have. Integers count as numbers. */
  types: readonly string[];
  /** Of its value and its closing tag. Absent if any text will do. */
  grammar?: string;
}

export interface Parameters {
  /** In JSON: of the arguments, and the brace that closes the call. */
  grammar?: string;
  /** In XML: the declared ones, and what any other must be if others are allowed. */
  named: ReadonlyMap<string, Parameter>;
  other?: Parameter;
  /** Whether every keyword of the schema is enforced. */
  isExact: boolean;
}

export function prepareReply(validator: Validator): string {
  const values = new Values(new SchemaDocument(validator, true), true);
  const value = values.value([values.document.root]);
  if (!value) throw new EngineError("invalid-input", "no value satisfies the JSON schema at #");
  validator.at("#");
  return values.rules.grammar(value);
}

export function prepareParameters(
  validator: Validator,
  form: CallForm,
  strict: boolean,
): Parameters {
  const values = new Values(new SchemaDocument(validator, strict), false);
  const { root } = values.document;
  const shapes = values.shapes
    .of([root])
    .filter(
      (shape): shape is TypedShape => shape.type === "object" && Boolean(values.shaped(shape)),
    );
  if (shapes.length === 0)
    throw new EngineError("invalid-input", "no object satisfies the JSON schema at #");
  const rules = form === "xml" ? xmlParameters(values, shapes) : jsonParameters(values, shapes);
  if (strict) validator.at("#");
  return { ...rules, isExact: values.document.isExact && validator.isUsable };
}

function jsonParameters(
  values: Values,
  shapes: readonly TypedShape[],
): Omit<Parameters, "isExact"> {
  const object = choice(shapes.map((shape) => values.shaped(shape)!));
  return {
    grammar: values.rules.grammar(`" "? ${object} ${values.space} "}" ${ANYTHING}`),
    named: new Map(),
  };
}

/** Parameters are written one by one, so several shapes of object are merged into one. */
function xmlParameters(values: Values, shapes: readonly TypedShape[]): Omit<Parameters, "isExact"> {
  const { document, objects } = values;
  const [{ parts, absent }] = shapes;
  const owner = (keyword: string) => parts.find(({ keywords }) => keyword in keywords);
  const combiner = ["oneOf", "if", "dependentRequired", "dependentSchemas"].find(owner) ?? "anyOf";
  if (shapes.length > 1) document.refuse(combiner, owner(combiner) ?? document.root);
  const takesOthers = shapes.some((shape) => objects.takesOthers(shape.parts));
  const counters = ["minProperties", "maxProperties"];
  for (const keyword of takesOthers
    ? [...counters, "patternProperties", "propertyNames"]
    : counters) {
    if (owner(keyword)) document.refuse(keyword, owner(keyword)!);
  }

  const all = shapes.flatMap((shape) => objects.properties(shape)!);
  const named = new Map<string, Parameter>();
  for (const name of new Set(all.map((property) => property.name))) {
    const versions = all.filter((property) => property.name === name);
    const required = versions.filter((version) => version.required).length === shapes.length;
    if (/[<>\n]|^$/.test(name))
      document.refuse("properties", parts[0], `has the name "${name}", which fits in no tag`);
    else
      named.set(name, {
        required,
        ...xmlValue(
          values,
          versions.map(({ nodes }) => nodes),
        ),
      });
  }
  const others = document.strict ? propertySchemas(parts, undefined, () => false) : [];
  if (!takesOthers || (document.strict && absent.size > 0) || !values.value(others))
    return { named };
  return { named, other: { required: false, ...xmlValue(values, [others]) } };
}

/** Strings are bare. All else is JSON, or Python's spelling of a constant. */
function xmlValue(
  values: Values,
  versions: readonly (readonly Node[])[],
): Omit<Parameter, "required"> {
  const shapes = versions.flatMap((nodes) => values.shapes.of(nodes));
  const types = shapes.flatMap((shape) =>
    shape.type === "listed"
      ? shape.values.map(jsonTypeOf)
      : shape.type.replace("integer", "number"),
  );
  const parameter = { types: [...new Set(types)] };
  if (shapes.some((shape) => shape.type === "string" && values.isFreeText(shape.parts)))
    return parameter;

  const options = shapes.flatMap((shape) => {
    if (shape.type === "listed") return shape.values.flatMap(spellings).map(literal);
    return (shape.type === "string" ? values.text(shape.parts, false) : values.shaped(shape)) ?? [];
  });
  const grammar = values.rules.grammar(
    `${choice(options)} ${literal(`\n${PARAMETER_CLOSE}`)} ${ANYTHING}`,
  );
  return { ...parameter, grammar };
}

function spellings(value: unknown): string[] {
  if (typeof value === "string") return [value];
  const python =
    value === null ? ["None"] : value === true ? ["True"] : value === false ? ["False"] : [];
  return [JSON.stringify(value), ...python];
}
