// The indexer's choice at contexts that no test could afford to read.

import { openCudaDevice } from "@moraine/cuda-runtime";
import { expect, onTestFinished, test } from "vitest";

import { Gpu } from "../../src/backend/cuda/gpu.ts";
import { pack } from "../../src/backend/structs.ts";
import { CHOOSE_THREADS } from "../../src/ops/native.gen.ts";
import { uniform } from "../../src/sampling/random.ts";
import { hasCuda } from "./support.ts";

const BUDGET = 512;

/** A struct whose other fields are zero. */
const only = (fields) => new Proxy(fields, { get: (_, key) => fields[key] ?? null });

async function choose(scores: Float32Array): Promise<number[]> {
  const device = openCudaDevice();
  onTestFinished(() => device.close());
  const gpu = new Gpu(device);
  const upload = async ({ buffer, byteOffset, byteLength }: ArrayBufferView) => {
    const [host, memory] = [await device.allocateHost(byteLength), device.allocate(byteLength)];
    host.view().set(new Uint8Array(buffer, byteOffset, byteLength));
    gpu.stream.copy(memory, host);
    return { host, memory };
  };
  const places = await upload(pack("Place", only({ position: 4 * scores.length - 1 })));
  const [given, chosen] = [await upload(scores), await upload(new Int32Array(BUDGET))];
  const op = only({ places: places.memory, indexer: only({ ratio: 4, budget: BUDGET }) });
  gpu.queue({
    kernel: "indexer/index_choose",
    args: only({ op, scores: given.memory, chosen: chosen.memory, maxBlocks: scores.length }),
    grid: [1],
    threads: CHOOSE_THREADS,
  });
  gpu.stream.copy(chosen.host, chosen.memory);
  await gpu.stream.synchronize();
  return [...new Int32Array(chosen.host.view().slice().buffer)];
}

const CASES = [513, 3001, 32_768, 65_535].flatMap((blocks) =>
  [3, 1e9].map((levels) => ({ blocks, levels })),
);

test.skipIf(!hasCuda).for(CASES)(
  "cuda chooses the best of $blocks blocks with $levels scores, and the earlier of equals",
  async ({ blocks, levels }) => {
    const scores = Float32Array.from({ length: blocks }, (_, i) =>
      Math.floor(levels * uniform(blocks, i, 0)),
    );
    const ranked = [...scores.keys()].sort((a, b) => scores[b] - scores[a]);
    expect(await choose(scores)).toEqual(ranked.slice(0, BUDGET).sort((a, b) => a - b));
  },
);
