// The Q8_0 conversion on the CPU: on a worker thread for 16-bit weights, where there are enough of
// them to pay for one, and otherwise by @moraine/gguf on the event loop, a little at a time.

import { once } from "node:events";
import { setImmediate } from "node:timers/promises";
import { Worker } from "node:worker_threads";
import { dequantize, quantizeQ8_0, rowBytes, type TensorType, toHalf } from "@moraine/gguf";

/** About a millisecond of work. */
const WEIGHTS_PER_TURN = 2 ** 17;

/** By a weight's 16 bits: its value, and the half-precision scale of a block where it is largest. */
interface Tables {
  values: Float32Array;
  scales: Uint16Array;
}

function shared(bytes: number): Uint8Array<SharedArrayBuffer> {
  return new Uint8Array(new SharedArrayBuffer(bytes));
}

const tablesByType = new Map<TensorType, Tables>();

function tablesFor(type: TensorType): Tables {
  let tables = tablesByType.get(type);
  if (!tables) {
    const patterns = new Uint16Array(2 ** 16).map((_, bits) => bits);
    const values = new Float32Array(shared(4 * 2 ** 16).buffer);
    const scales = new Uint16Array(shared(2 ** 16).buffer);
    dequantize(type, new Uint8Array(patterns.buffer), values);
    scales.set(scales.map((_, bits) => toHalf(Math.fround(values[bits] / 127))));
    tablesByType.set(type, (tables = { values, scales }));
  }
  return tables;
}

/**
 * `quantizeQ8_0` for F16 and BF16, whose magnitudes sort as their bits do. Its text is all that a
 * worker gets, so that no file has to be found from source or from a bundle: it may use no name
 * from outside.
 */
function quantizeHalves(words: Int32Array, out: Uint16Array, { values, scales }: Tables): void {
  // Two weights at a time, since checked array accesses are most of the cost.
  for (let from = 0, at = 0; from < words.length; from += 16, at += 17) {
    let largest = 0;
    for (let j = 0; j < 16; j++) {
      // Maxima without branches, which would often be mispredicted.
      const word = words[from + j];
      const low = word & 0x7fff;
      const rise = ((word >> 16) & 0x7fff) - low;
      const excess = low + (rise & ~(rise >> 31)) - largest;
      largest += excess & ~(excess >> 31);
    }
    const d = Math.fround(values[largest] / 127);
    const reciprocal = d === 0 ? 0 : Math.fround(1 / d);
    out[at] = scales[largest];
    for (let j = 0; j < 16; j++) {
      const word = words[from + j];
      const x = Math.fround(values[word & 0xffff] * reciprocal);
      const y = Math.fround(values[word >>> 16] * reciprocal);
      // trunc(2x) - trunc(x) rounds halves away from zero.
      out[at + 1 + j] = ((((x + x) | 0) - (x | 0)) & 0xff) | ((((y + y) | 0) - (y | 0)) << 8);
    }
  }
}

const WORKER_SOURCE = `
  const { parentPort } = require("node:worker_threads");
  const quantizeHalves = ${quantizeHalves.toString()};
  parentPort.on("message", (job) => parentPort.postMessage(quantizeHalves(...job)));
`;

/** Converts one matrix at a time. */
export class Quantizer {
  #worker: Worker | undefined;
  #failure: Error | undefined;
  // A worker cannot see the device's RAM, so the weights pass through these.
  #input = shared(0);
  #output = shared(0);

  constructor(private readonly threaded: boolean) {}

  async quantize(type: TensorType, source: Uint8Array, target: Uint8Array): Promise<void> {
    if (this.threaded && type !== "F32") return this.#onWorker(type, source, target);
    const [step, targetStep] = [type, "Q8_0" as const].map((t) => rowBytes(t, WEIGHTS_PER_TURN));
    for (let from = 0, at = 0; from < source.length; from += step, at += targetStep) {
      if (from > 0) await setImmediate();
      quantizeQ8_0(dequantize(type, source.subarray(from, from + step)), target.subarray(at));
    }
  }

  async #onWorker(type: TensorType, source: Uint8Array, target: Uint8Array): Promise<void> {
    if (this.#failure) throw this.#failure;
    this.#worker ??= new Worker(WORKER_SOURCE, { eval: true, execArgv: [] }).on(
      "error",
      (error) => (this.#failure = error),
    );
    if (this.#input.length < source.length) {
      this.#input = shared(source.length);
      this.#output = shared(target.length);
    }
    this.#input.set(source);
    const words = new Int32Array(this.#input.buffer, 0, source.length / 4);
    this.#worker.postMessage([words, new Uint16Array(this.#output.buffer), tablesFor(type)], []);
    await once(this.#worker, "message");
    target.set(this.#output.subarray(0, target.length));
  }

  async close(): Promise<void> {
    await this.#worker?.terminate();
  }
}
