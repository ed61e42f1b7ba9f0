// What runs the CUDA backend's recordings.

import type { CudaDevice, CudaStream, DeviceEvent, Graph, Memory } from "@moraine/cuda-runtime";
import { blockFormat, rowBytes } from "@moraine/gguf";
import type { Matrix as PairMatrix } from "@moraine/hyper-connection";
import type { Region } from "../../ops/memory.ts";
import { Kernels, threadEach, type KernelCall } from "./kernels.ts";
import { asLaunch, type Transfer } from "./transfers.ts";

const isReachable = ({ memory }: Region): boolean => !("pinned" in memory) || !!memory.pinned;

export class Gpu {
  readonly stream: CudaStream;
  /** Of the window that is running. */
  readonly milestone: DeviceEvent;
  private readonly kernels: Kernels;

  constructor(readonly device: CudaDevice) {
    this.stream = device.createStream();
    this.milestone = device.createEvent();
    this.kernels = new Kernels(device);
  }

  /** No kernel can reach RAM that is not pinned, so there the driver makes a transfer. */
  queue(step: KernelCall | Transfer): void {
    if ("kernel" in step || (isReachable(step.source) && isReachable(step.target))) {
      this.kernels.launch(this.stream, asLaunch(step));
    } else {
      this.stream.copy(step.target.memory.slice(0, step.source.bytes), step.source.memory);
    }
  }

  /** Each kernel may start before the last has ended. */
  capture(calls: readonly KernelCall[]): Graph {
    const { stream, kernels } = this;
    return stream.capture(() => calls.forEach((call, i) => kernels.launch(stream, call, i > 0)));
  }

  readonly quantize = (source: PairMatrix, out: Memory, stream: CudaStream): void => {
    const { type, rows, columns, memory: data } = source;
    const format = blockFormat(type).id;
    const matrix = { data, format, rows, columns, rowBytes: rowBytes(type, columns) };
    this.kernels.launch(stream, {
      kernel: "convert/weights_to_q8",
      args: { matrix, out },
      ...threadEach((rows * columns) / 32),
    });
  };
}
