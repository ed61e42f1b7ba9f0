// The contract that both devices keep: CUDA, and host memory with real queues.
// It knows memory, ordering and launches, and nothing of models.

/** A run of bytes inside an allocation. Slices are cheap, and die with their allocation. */
export interface Memory {
  readonly bytes: number;
  /** Where the device's kernels find these bytes. Throws for RAM that is not pinned. */
  readonly address: number;
  slice(offset: number, bytes?: number): Memory;
}

/** Bytes in RAM. When pinned, the device reads and writes them in place, at `address`. */
export interface HostMemory extends Memory {
  /** Where native host code finds these bytes. */
  readonly hostAddress: number;
  readonly pinned: boolean;
  slice(offset: number, bytes?: number): HostMemory;
  /** The same bytes, not a copy; at most 2 GiB. Freeing the allocation empties its views. */
  view(): Uint8Array;
}

/** Something to give back. Freeing twice is harmless; any other use afterwards throws. */
export interface Resource {
  free(): void;
}

export type DeviceBuffer = Memory & Resource;
export type HostBuffer = HostMemory & Resource;

/** A point in a stream's order. An event that was never recorded counts as done. */
export interface DeviceEvent extends Resource {
  readonly done: boolean;
  synchronize(): Promise<void>;
  /** Both events must be done, and created with `timing`. */
  millisecondsSince(start: DeviceEvent): number;
}

/** A queue of work that runs in order. Streams are ordered against each other only by events. */
export interface Stream extends Resource {
  /** Sizes must be equal. Neither side may be freed or reused until the copy has run. */
  copy(target: Memory, source: Memory): void;
  fill(target: Memory, byte: number): void;
  record(event: DeviceEvent): void;
  /** Later work waits for the event's latest recording, as of this call. */
  wait(event: DeviceEvent): void;
  /** Resolves once the work queued so far has run. Never blocks the event loop. */
  synchronize(): Promise<void>;
}

export interface Device {
  readonly kind: "cuda" | "host";
  readonly name: string;
  memory(): { free: number; total: number };
  /** Device memory, aligned to 256 bytes, with undefined contents. */
  allocate(bytes: number): DeviceBuffer;
  /**
   * Zeroed, page-aligned RAM, prepared off the event loop. With `pin`, it is pinned and mapped
   * if the system allows; the result's `pinned` tells.
   */
  allocateHost(bytes: number, options?: { pin?: boolean }): Promise<HostBuffer>;
  /** A whole file of any size, read-only and not pinned. */
  mapFile(path: string): HostBuffer;
  /** Copies within RAM on several threads, off the event loop. */
  copyHost(copies: readonly { target: HostMemory; source: HostMemory }[]): Promise<void>;
  createStream(): Stream;
  createEvent(options?: { timing?: boolean }): DeviceEvent;
  /** Waits for queued work, then frees everything that is left. */
  close(): Promise<void>;
}

export interface HostStream extends Stream {
  /** Queues host code, this device's counterpart of a kernel. The stream waits for its promise. */
  run(task: () => void | Promise<void>): void;
}

/** Its "device memory" is RAM, so every `address` is one that native host code can use. */
export interface HostDevice extends Device {
  readonly kind: "host";
  allocate(bytes: number): HostBuffer;
  createStream(): HostStream;
}

export interface Launch {
  readonly grid: readonly [x: number, y?: number, z?: number];
  readonly block: readonly [x: number, y?: number, z?: number];
  /** Dynamic shared memory. The kernel's limit is raised to match. */
  readonly sharedBytes?: number;
  /** The kernel's parameters, laid out as a C struct of them. */
  readonly parameters: Uint8Array;
  /**
   * Lets the kernel start before the previous one ends (programmatic dependent launch); it must
   * then run `griddepcontrol.wait` itself. Ignored below compute capability 9.0.
   */
  readonly overlap?: boolean;
}

export interface Kernel {
  readonly name: string;
}

export interface Module extends Resource {
  kernel(name: string): Kernel;
}

export type Graph = Resource;

export interface CudaStream extends Stream {
  launch(kernel: Kernel, launch: Launch): void;
  /** Turns the work that `record` queues on this stream into a graph, without running it. */
  capture(record: () => void): Graph;
  replay(graph: Graph): void;
}

export interface CudaDevice extends Device {
  readonly kind: "cuda";
  readonly multiprocessors: number;
  /** The most shared memory that a block may use. */
  readonly sharedBytesPerBlock: number;
  /** Major × 10 + minor, such as 86. */
  readonly computeCapability: number;
  /** Loads a fatbin, a cubin or PTX. */
  loadModule(image: Uint8Array): Module;
  createStream(): CudaStream;
}
