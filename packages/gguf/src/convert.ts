// Rewrites a model with some of its tensors as Q8_0, a few megabytes at a time.

import { stat } from "node:fs/promises";
import type { TensorInfo } from "./container/read-header.ts";
import { GgufError } from "./errors.ts";
import { blockFormat, isDecoded, rowBytes } from "./formats/block-format.ts";
import { dequantize } from "./formats/dequantize.ts";
import { quantizeQ8_0 } from "./formats/quantize.ts";
import { openGguf, type GgufModel } from "./open.ts";
import { SPLIT_KEYS } from "./shards.ts";
import { writeGguf, type TensorSource, type WriteOptions } from "./write.ts";

export interface Conversion {
  /** The tensors that were rewritten. */
  readonly converted: readonly string[];
  /** The tensors that matched but were copied as they are. */
  readonly skipped: readonly { readonly name: string; readonly reason: string }[];
}

const Q8_0 = blockFormat("Q8_0");

/** A multiple of every format's block. */
const PIECE_WEIGHTS = 2 ** 20;

/**
 * Writes `input`, with all its shards, to the one file `output`. Matrices whose names match
 * `pattern` become Q8_0, and everything else is copied.
 */
export async function convertToQ8(
  input: string,
  output: string,
  pattern: RegExp | string,
  options: WriteOptions = {},
): Promise<Conversion> {
  const expression = compile(pattern);
  const model = await openGguf(input);
  try {
    await checkOutput(output, model.files);
    const conversion = choose(model, expression);
    const chosen = new Set(conversion.converted);
    const tensors = [...model.tensors.values()].map((tensor): TensorSource =>
      chosen.has(tensor.name)
        ? { ...tensor, type: "Q8_0", data: requantised(model, tensor) }
        : { ...tensor, data: pieces(model, tensor) },
    );
    const metadata = new Map(model.storedMetadata);
    for (const key of Object.values(SPLIT_KEYS)) metadata.delete(key);
    await writeGguf(output, { metadata, tensors }, options);
    return conversion;
  } finally {
    await model.close();
  }
}

function compile(pattern: RegExp | string): RegExp {
  try {
    return new RegExp(pattern);
  } catch (cause) {
    throw new GgufError("invalid-argument", `${(cause as Error).message}.`, { cause });
  }
}

/** Compares files, not names, so that no link or second spelling of an input gets through. */
async function checkOutput(output: string, inputs: readonly string[]): Promise<void> {
  const target = await stat(output, { bigint: true }).catch(() => undefined);
  if (target ? !target.isFile() : output === "" || output.endsWith("/")) {
    throw new GgufError(
      "invalid-argument",
      `"${output}" is not a regular file. Name a file to write.`,
    );
  }
  if (!target) return;
  for (const input of inputs) {
    const source = await stat(input, { bigint: true });
    if (source.dev !== target.dev || source.ino !== target.ino) continue;
    throw new GgufError(
      "invalid-argument",
      `The output ${output} is the same file as the input ${input}. Choose another name.`,
    );
  }
}

function choose(model: GgufModel, expression: RegExp): Conversion {
  const matches = [...model.tensors.values()].filter(({ name }) => name.search(expression) >= 0);
  if (matches.length === 0) {
    throw new GgufError(
      "invalid-argument",
      `No tensor of ${model.files[0]} matches ${expression}.`,
    );
  }
  const converted: string[] = [];
  const skipped: { name: string; reason: string }[] = [];
  for (const tensor of matches) {
    const reason = obstacle(tensor);
    if (reason) skipped.push({ name: tensor.name, reason });
    else converted.push(tensor.name);
  }
  if (converted.length === 0 && !matches.some(({ type }) => type === "Q8_0")) {
    const [{ name, reason }] = skipped;
    throw new GgufError(
      "invalid-argument",
      `No tensor that matches ${expression} can become Q8_0. For ${name}, ${reason}.`,
    );
  }
  return { converted, skipped };
}

function obstacle({ type, shape }: TensorInfo): string | undefined {
  if (type === "Q8_0") return "it is Q8_0 already";
  if (!isDecoded(type)) return `its ${type} cannot be dequantised`;
  if ((shape[0] ?? 1) % Q8_0.weights !== 0) {
    return `its rows of ${shape[0] ?? 1} are not a multiple of ${Q8_0.weights}`;
  }
  // llama.cpp multiplies by gains and adds biases element by element, which needs floats.
  if (shape.length < 2) return "it is a vector, not a matrix";
  return undefined;
}

async function* pieces(model: GgufModel, tensor: TensorInfo): AsyncGenerator<Uint8Array> {
  const step = rowBytes(tensor.type, PIECE_WEIGHTS);
  for (let offset = 0; offset < tensor.bytes; offset += step) {
    yield await model.read(tensor, offset, Math.min(step, tensor.bytes - offset));
  }
}

async function* requantised(model: GgufModel, tensor: TensorInfo): AsyncGenerator<Uint8Array> {
  const values = new Float32Array(PIECE_WEIGHTS);
  const buffer = new Uint8Array(rowBytes("Q8_0", PIECE_WEIGHTS));
  for await (const piece of pieces(model, tensor)) {
    const weights = dequantize(tensor.type, piece, values);
    let blocks: Uint8Array;
    try {
      blocks = quantizeQ8_0(weights, buffer);
    } catch (cause) {
      throw new GgufError(
        "invalid-argument",
        `${tensor.name} in ${tensor.file} holds a weight that is NaN or too large for Q8_0. ` +
          "Leave it out of the pattern.",
        { cause },
      );
    }
    yield blocks;
  }
}
