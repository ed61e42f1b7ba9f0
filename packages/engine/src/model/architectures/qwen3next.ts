// Qwen3-Coder-Next and Qwen3-Next: the layers of Qwen3.5, with DeltaNet's heads in another order.

import type { Architecture } from "./architecture.ts";
import { hybrid } from "./qwen35.ts";

export const qwen3next: Architecture = {
  build: (weights) => hybrid(weights, { gate: "silu", grouped: true }),
  sampling: { usual: { temperature: 1, topK: 40, topP: 0.95 } },
};
