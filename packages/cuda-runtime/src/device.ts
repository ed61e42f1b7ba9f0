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

/** A whole file, read-only and not pinned. Its views follow the file, also if that changes. */
export interface MappedFile extends HostBuffer {
  /** Throws if the file has changed since it was mapped, or if a view could not read it. */
  check(): void;
}

export interface HostCopy {
  readonly target: HostMemory;
  readonly source: HostMemory;
}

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
  /** A file of any size. With `direct`, copying from it leaves nothing in the page cache. */
  mapFile(path: string, options?: { direct?: boolean }): MappedFile;
  /**
   * Copies to RAM on several threads, off the event loop. A mapped file is read, and the copy fails
   * if it has changed. In the `background` it takes one thread, and lets `copyFunction` go first.
   */
  copyHost(copies: readonly HostCopy[], options?: { background?: boolean }): Promise<void>;
  /**
   * For native code that cannot wait for the event loop: the address of the C function
   * `const char* (void* target, const void* source, size_t bytes)`. It makes one such copy on the
   * calling thread, and returns null or an error's message.
   */
  readonly copyFunction: number;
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
  /** Whether the driver limits a kernel's time, as it does on a card that shows a desktop. */
  readonly drivesDisplay: boolean;
  /** Major × 10 + minor, such as 86. */
  readonly computeCapability: number;
  /** Loads a fatbin, a cubin or PTX. */
  loadModule(image: Uint8Array): Module;
  createStream(): CudaStream;
}
