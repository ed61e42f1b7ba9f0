import fc from "fast-check";
import { expect, test } from "vitest";
import { parseJson, stringifyJson } from "../../src/text/json.ts";

test("objects keep their source text, at any depth", () => {
  const { a } = parseJson(String.raw`{"s": "\\\"}\\", "a": [0, {"b":1.0, "2": []}]}`);
  expect(stringifyJson(a[1])).toBe('{"b":1.0, "2": []}');
  expect(stringifyJson({ ...a[1] })).toBe('{"2":[],"b":1}');
});

test("under a repeated key, the value that counts has its own text", () => {
  const { a } = parseJson('{"a": {"x": {"y": 1}}, "a": [5], "a": {"x": {"y": 2.0}}}');
  expect(stringifyJson(a.x)).toBe('{"y": 2.0}');
});

test("the text of every part parses to that part", () => {
  const visit = (value) => {
    expect(JSON.parse(stringifyJson(value))).toEqual(value);
    if (value && typeof value === "object") Object.values(value).forEach(visit);
  };
  fc.assert(
    fc.property(fc.json(), (text) => visit(parseJson(text))),
    { seed: 1 },
  );
});
