// CUDA streams, and the graphs captured from them.

import type { CudaStream, DeviceEvent, Graph, Kernel, Launch, Memory } from "../device.ts";
import { checkInteger, DeviceError } from "../errors.ts";
import { checkCopy, HostSlice, readable, type Slice, writable } from "../memory.ts";
import { own, Owned } from "../resource.ts";
import { type Context, ignoringCudaErrors } from "./context.ts";
import { CudaEvent } from "./event.ts";
import { CudaKernel } from "./module.ts";

const STREAM_NON_BLOCKING = 1;
/** Other threads may pin memory meanwhile, and this one may load kernels. */
const CAPTURE_MODE_RELAXED = 2;

class CudaGraph extends Owned implements Graph {
  constructor(
    private readonly context: Context,
    readonly handle: number,
    readonly uses: readonly Owned[],
  ) {
    super(context.scope, "graph");
  }

  protected release(): void {
    ignoringCudaErrors(() => this.context.driver.cuGraphExecDestroy(this.handle));
  }
}

export class DriverStream extends Owned implements CudaStream {
  readonly #handle: number;
  readonly #end: CudaEvent;

  constructor(
    private readonly context: Context,
    /** RAM that holds one byte over and over, for as long as the device lives. */
    private readonly pattern: (byte: number) => Memory,
  ) {
    const handle = context.driver.cuStreamCreate(STREAM_NON_BLOCKING);
    super(context.scope, "stream");
    this.#handle = handle;
    this.#end = new CudaEvent(context, false);
  }

  copy(target: Memory, source: Memory): void {
    const stream = this.#accepting();
    const to = this.#use(writable(this.scope, target));
    const from = this.#use(readable(this.scope, source));
    checkCopy(to, from);
    const { bytes } = from;
    if (bytes === 0) return;

    const { driver } = this.context;
    if (from instanceof HostSlice) {
      if (to instanceof HostSlice)
        driver.cuMemcpyAsync(to.hostAddress, from.hostAddress, bytes, stream);
      else driver.cuMemcpyHtoDAsync(to.address, from.hostAddress, bytes, stream);
    } else if (to instanceof HostSlice) {
      driver.cuMemcpyDtoHAsync(to.hostAddress, from.address, bytes, stream);
    } else {
      driver.cuMemcpyDtoDAsync(to.address, from.address, bytes, stream);
    }
  }

  fill(target: Memory, byte: number): void {
    const stream = this.#accepting();
    const to = this.#use(writable(this.scope, target));
    checkInteger("A byte", byte, 255);
    if (to instanceof HostSlice && !to.pinned) this.#fillByCopies(to, this.pattern(byte));
    else if (to.bytes > 0) this.context.driver.cuMemsetD8Async(to.address, byte, to.bytes, stream);
  }

  /** The driver can copy into RAM that is not pinned, but cannot set it. */
  #fillByCopies(target: Memory, pattern: Memory): void {
    for (let offset = 0; offset < target.bytes; offset += pattern.bytes) {
      const bytes = Math.min(pattern.bytes, target.bytes - offset);
      this.copy(target.slice(offset, bytes), pattern.slice(0, bytes));
    }
  }

  record(event: DeviceEvent): void {
    own(this.scope, CudaEvent, event).recordOn(this.#accepting());
  }

  wait(event: DeviceEvent): void {
    own(this.scope, CudaEvent, event).holdBack(this.#accepting());
  }

  async synchronize(): Promise<void> {
    this.checkLive();
    this.context.checkNotCapturing("synchronize");
    this.#end.recordOn(this.#handle);
    await this.#end.synchronize();
  }

  launch(kernel: Kernel, launch: Launch): void {
    const stream = this.#accepting();
    if (!(kernel instanceof CudaKernel)) throw new DeviceError("The kernel is not from a module");
    kernel.module.checkUsableIn(this.scope);
    this.context.captured?.add(kernel.module);
    kernel.launchOn(stream, launch);
  }

  capture(record: () => void): Graph {
    const stream = this.#accepting();
    const { context } = this;
    const { driver } = context;
    context.checkNotCapturing("start a capture");
    driver.cuStreamBeginCapture(stream, CAPTURE_MODE_RELAXED);
    const uses = (context.captured = new Set());
    try {
      record();
    } catch (error) {
      ignoringCudaErrors(() => driver.cuGraphDestroy(this.#endCapture()));
      throw error;
    }

    const template = this.#endCapture();
    try {
      const handle = driver.cuGraphInstantiateWithFlags(template, 0);
      const graph = new CudaGraph(context, handle, [...uses]);
      // Otherwise the first replay would be slow, and would be the one to take the graph's VRAM.
      driver.cuGraphUpload(handle, stream);
      return graph;
    } finally {
      ignoringCudaErrors(() => driver.cuGraphDestroy(template));
    }
  }

  #endCapture(): number {
    try {
      return this.context.driver.cuStreamEndCapture(this.#handle);
    } finally {
      this.context.endCapture();
    }
  }

  replay(graph: Graph): void {
    const stream = this.#accepting();
    const { handle, uses } = own(this.scope, CudaGraph, graph);
    this.context.checkNotCapturing("replay");
    for (const resource of uses) resource.checkLive();
    this.context.driver.cuGraphLaunch(handle, stream);
  }

  #accepting(): number {
    this.checkLive();
    this.scope.checkOpen();
    return this.#handle;
  }

  #use(slice: Slice): Slice {
    this.context.captured?.add(slice.allocation);
    return slice;
  }

  /** Work that is queued still runs. */
  protected release(): void {
    this.#end.free();
    ignoringCudaErrors(() => this.context.driver.cuStreamDestroy(this.#handle));
  }
}
