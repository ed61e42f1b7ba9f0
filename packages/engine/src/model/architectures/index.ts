// Every architecture, by the name that files give in `general.architecture`.

import { GENERAL_SAMPLING, type Architecture } from "./architecture.ts";
import { qwen35 } from "./qwen35.ts";
import { qwen3next } from "./qwen3next.ts";
import { qwen4exp } from "./qwen4exp.ts";
import { llama, qwen3 } from "./transformer.ts";

export const ARCHITECTURES: ReadonlyMap<string, Architecture> = new Map(
  Object.entries({
    qwen4exp,
    qwen35moe: qwen35,
    qwen35,
    qwen3next,
    qwen3moe: qwen3,
    qwen3,
    granitemoe: llama,
    llama,
  }),
);

export const samplingDefaults = (name: string): Architecture["sampling"] =>
  ARCHITECTURES.get(name)?.sampling ?? GENERAL_SAMPLING;
