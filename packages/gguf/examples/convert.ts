// Writes a small model, converts one of its matrices to Q8_0, and reads a row back.

import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { convertToQ8, dequantize, openGguf, rowBytes, writeGguf } from "@moraine/gguf";

const folder = await mkdtemp(join(tmpdir(), "gguf-example-"));
const [original, converted] = [join(folder, "f32.gguf"), join(folder, "q8.gguf")];

const weights = Float32Array.from({ length: 64 * 3 }, (_, i) => i / 64);
await writeGguf(original, {
  metadata: { "general.name": { kind: "string", value: "ramp" } },
  tensors: [
    { name: "up.weight", shape: [64, 3], type: "F32", data: new Uint8Array(weights.buffer) },
  ],
});
await convertToQ8(original, converted, /^up\./);

const model = await openGguf(converted);
for (const tensor of model.tensors.values()) {
  const size = rowBytes(tensor.type, tensor.shape[0]);
  const row = dequantize(tensor.type, await model.read(tensor, 2 * size, size));
  console.log(`${tensor.name} is ${tensor.type}; its third row starts with ${row[0].toFixed(3)}`);
}
await model.close();
await rm(folder, { recursive: true });
