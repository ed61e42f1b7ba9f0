import { expect, test } from "vitest";
import { hasCuda } from "../../../packages/engine/test/model/support.ts";
import { bench, useFolder } from "./fixture.ts";

const { model } = useFolder();

test.skipIf(!hasCuda)("on cuda, a profile of a prompt has its phases and its kernels", () => {
  const { status, stdout } = bench("prompt-profile", model, '12 --options {"context":64}');
  expect(stdout).toMatch(/12 tokens, on the host[^]*\| The layers \| \d/);
  expect(stdout).toMatch(/12 tokens, on the GPU[^]*\| experts_prefill\/experts_prefill \| \d/);
  expect(status).toBe(0);
});
