// One weight that is no number must end in an error, and never in text.

import { describe, expect, test } from "vitest";

import type { RuntimeOptions } from "../../src/options.ts";
import {
  DEVICES,
  logitsOf,
  randomTokens,
  reply,
  rewritten,
  synthetic,
  withRuntime,
} from "./support.ts";

/** The top 16 bits of a NaN and of an infinity, in a half and in the wider floats. */
const BITS = { NaN: [0x7e00, 0x7fc0], Infinity: [0x7c00, 0x7f80] };

/** Every token uses every expert, and the vocabulary is large enough to have candidates. */
const DIMS = { layers: 2, interval: 2, pleLayer: 0, embd: 64, experts: 2, expertsUsed: 2 };
const MODEL = { dims: { ...DIMS, vocab: 1100, pleHeadsPerNgram: 1 } };

/** Spoils the tensor's last weight, or the scale of its last block. */
async function damaged(name: string, value: keyof typeof BITS): Promise<string> {
  return rewritten(await synthetic(MODEL), {}, (tensor) => {
    if (tensor.name !== `${name}.weight`) return tensor;
    const [half, wide] = BITS[value];
    const back = { F32: 2, BF16: 2, Q8_0: 34, Q2_0: 18 }[tensor.type];
    const view = new DataView(tensor.data.buffer);
    if (tensor.type === "F32") view.setUint32(view.byteLength - 4, 0);
    view.setUint16(view.byteLength - back, back === 2 ? wide : half, true);
    return tensor;
  });
}

const answer = (path: string, options: RuntimeOptions) =>
  withRuntime(path, options, (runtime) => reply(runtime, randomTokens(3), 2));

const refusal = (message: RegExp) => ({
  code: "bad-model",
  message: expect.stringMatching(message),
});

test.for([
  ["blk.0.hc_ffn_norm", "NaN"],
  ["blk.1.attn_q_norm", "Infinity"],
  ["blk.1.indexer.k_norm", "NaN"],
] as const)("%s with one %s is refused at loading", async ([name, value]) => {
  await expect(answer(await damaged(name, value), { device: "cpu" })).rejects.toMatchObject(
    refusal(new RegExp(`${name}.weight holds a NaN or an infinity.*download it again`)),
  );
});

const MATRICES = [
  ["blk.0.ffn_gate_exps", "NaN"],
  ["blk.0.ffn_up_exps", "Infinity"],
  ["blk.1.ffn_down_exps", "NaN"],
  ["blk.1.ffn_down_exps", "Infinity"],
  ["blk.0.ffn_gate_inp", "NaN"],
  ["blk.0.ffn_gate_inp_shexp", "NaN"],
  ["blk.0.ssm_alpha", "NaN"],
  ["blk.0.attn_gate", "NaN"],
  ["blk.0.ple_key", "NaN"],
  ["blk.0.hc_attn_up", "NaN"],
  ["blk.1.attn_q", "NaN"],
  ["blk.1.attn_k", "NaN"],
  ["output", "NaN"],
] as const;

describe.for(DEVICES)("on $device, damage gives an error", ({ device, available }) => {
  const check = test.skipIf(!available);
  const error = refusal(/computed a logit of (NaN|Infinity).*damaged/);

  check.for(MATRICES)("%s with one %s", async ([name, value]) => {
    await expect(answer(await damaged(name, value), { device })).rejects.toMatchObject(error);
  });

  check("an expert's NaN, in a prompt", async () => {
    const path = await damaged("blk.0.ffn_gate_exps", "NaN");
    const read = () =>
      withRuntime(path, { device, kv: "q8" }, (runtime) => logitsOf(runtime, randomTokens(20), 20));
    await expect(read()).rejects.toMatchObject(error);
  });
});
