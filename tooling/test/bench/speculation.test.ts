import { expect, test } from "vitest";
import { draftSidecarPath } from "../../src/synth/files.ts";
import { bench, ON_CPU, useFolder } from "./fixture.ts";

const { model } = useFolder({ draft: "sidecar" });
const FLAGS = `${ON_CPU} --context 400 --budgets 12 --repeats 1`;

test("windows and drafts are both timed, and the drafts change no token", () => {
  const { status, stdout } = bench("speculation", model, FLAGS, "--draft", draftSidecarPath(model));
  expect(stdout).toMatch(/\| 12 GiB (\| -?\d+\.\d\d ){3}\| 2.3 \|/);
  expect(stdout).toMatch(/\| 12 GiB \| .*% \| .* \| \d+ of \d+ \| yes \|/);
  expect(status).toBe(0);
});

test("windows alone need no draft block", () => {
  const { status, stdout } = bench("speculation", model, FLAGS, "--only-windows");
  expect([status, stdout]).toEqual([0, expect.stringMatching(/\| 12 GiB (\| -?\d+\.\d\d ){3}\|/)]);
});

test("a model without a draft block is refused", () => {
  const { status, stderr } = bench("speculation", model, FLAGS);
  expect([status, stderr]).toEqual([1, expect.stringContaining("has no draft block")]);
});
