// The CUDA backend, and what its programs share.

import type {
  CudaDevice,
  CudaStream,
  DeviceEvent,
  HostBuffer,
  Memory,
} from "@moraine/cuda-runtime";
import { blockFormat, rowBytes } from "@moraine/gguf";
import type { Matrix as PairMatrix } from "@moraine/hyper-connection";
import type { ExpertBank } from "../../ops/operations.ts";
import type { Pool } from "../addon.ts";
import type { Backend } from "../backend.ts";
import { allocatePinned } from "../pinned.ts";
import { CpuShare } from "./cpu-share.ts";
import { scheduleBytes, SHORT_TILE_ROUTES, type ScheduleBuffers } from "./expert-schedule.ts";
import { ExpertStream, type Experts } from "./expert-stream.ts";
import { Kernels, threadEach, type KernelCall } from "./kernels.ts";
import { MissServer } from "./miss-server.ts";
import { PrefillRecorder } from "./prefill-recorder.ts";
import { MAX_STAMPS, WindowRecorder } from "./window-recorder.ts";

/** Of a prefill chunk: a launch, or host code. */
export type Step = KernelCall | ((gpu: Gpu) => void | Promise<void>);

export class Gpu {
  readonly kernels: Kernels;
  /** Of the window that is running. */
  readonly milestone: DeviceEvent;
  experts?: ExpertStream;
  cpuShare?: CpuShare;

  private constructor(
    readonly device: CudaDevice,
    readonly stream: CudaStream,
    readonly misses: MissServer,
    readonly stamps: HostBuffer,
    private readonly pool: Pool,
    private readonly banks: readonly ExpertBank[],
    private readonly schedules: ScheduleBuffers,
  ) {
    this.kernels = new Kernels(device);
    this.milestone = device.createEvent();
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
    const bytes = Math.max(
      0,
      ...banks.map((bank) => scheduleBytes(bank, chunk, SHORT_TILE_ROUTES)),
    );
    const routes = await allocatePinned(device, bytes);
    const schedule = await allocatePinned(device, bytes);
    return new Gpu(device, stream, misses, stamps, pool, banks, { routes, schedule });
  }

  /** Prepares for prefill, and unless every expert will always have a slot, for misses. */
  async attach(experts: Experts, canMiss: boolean): Promise<void> {
    this.experts = new ExpertStream(this.device, this.stream, experts, this.banks, this.schedules);
    if (!canMiss) return;
    this.misses.attach(this.banks, experts.cache);
    const { device, pool, banks, misses } = this;
    this.cpuShare = await CpuShare.open(device, pool, experts.cache, banks, misses.linkRate);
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
    recordPrefill: (scratch, chunk) => new PrefillRecorder(scratch, gpu, chunk, banks),
  };
}
