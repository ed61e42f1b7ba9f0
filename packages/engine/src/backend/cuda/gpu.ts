// The CUDA backend, and what its programs share.

import type { CudaDevice, CudaStream, HostBuffer, Memory } from "@moraine/cuda-runtime";
import { blockFormat, rowBytes } from "@moraine/gguf";
import type { Matrix as PairMatrix } from "@moraine/hyper-connection";
import type { ExpertBank } from "../../ops/operations.ts";
import type { Pool } from "../addon.ts";
import type { Backend } from "../backend.ts";
import { allocatePinned } from "../pinned.ts";
import {
  ExpertStream,
  scheduleBytes,
  type Experts,
  type ScheduleBuffers,
} from "./expert-stream.ts";
import { Kernels, threadEach } from "./kernels.ts";
import { MissServer } from "./miss-server.ts";
import { PrefillRecorder } from "./prefill-recorder.ts";
import { MAX_STAMPS, WindowRecorder } from "./window-recorder.ts";

export class Gpu {
  readonly kernels: Kernels;
  experts?: ExpertStream;

  private constructor(
    readonly device: CudaDevice,
    readonly stream: CudaStream,
    readonly misses: MissServer,
    readonly stamps: HostBuffer,
    private readonly banks: readonly ExpertBank[],
    private readonly schedules: ScheduleBuffers,
  ) {
    this.kernels = new Kernels(device);
  }

  /** For a model of this `width`, and prefill chunks of up to `chunk` tokens. */
  static async open(
    device: CudaDevice,
    pool: Pool,
    { width, banks, chunk }: { width: number; banks: readonly ExpertBank[]; chunk: number },
  ): Promise<Gpu> {
    const stream = device.createStream();
    const misses = await MissServer.open(device, stream, pool, width);
    const stamps = await allocatePinned(device, 8 * MAX_STAMPS);
    const bytes = Math.max(0, ...banks.map((bank) => scheduleBytes(bank, chunk)));
    const routes = await allocatePinned(device, bytes);
    const schedule = await allocatePinned(device, bytes);
    return new Gpu(device, stream, misses, stamps, banks, { routes, schedule });
  }

  /** Prepares for prefill, and for windows that miss. */
  attach(experts: Experts): void {
    this.experts = new ExpertStream(this.device, this.stream, experts, this.banks, this.schedules);
    this.misses.attach(this.banks, experts.cache);
  }

  readonly quantize = (source: PairMatrix, out: Memory, stream: CudaStream): void => {
    const { type, rows, columns, memory: data } = source;
    const format = blockFormat(type).id;
    const matrix = { data, format, rows, columns, rowBytes: rowBytes(type, columns) };
    this.kernels.launch(stream, {
      kernel: "convert/weights_to_q8",
      struct: "ConvertArgs",
      args: { matrix, out },
      ...threadEach((rows * columns) / 32),
    });
  };
}

/** Without a `gpu`, its recorders can only measure their scratch. */
export function cudaBackend(banks: readonly ExpertBank[], gpu?: Gpu): Backend {
  return {
    recordWindow: (scratch, { timed = false } = {}) => new WindowRecorder(scratch, gpu, timed),
    recordPrefill: (scratch, tokens) => new PrefillRecorder(scratch, gpu, tokens, banks),
  };
}
