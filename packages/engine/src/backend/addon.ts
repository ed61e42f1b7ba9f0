// The engine's native half: the CPU kernels, their thread pool, and the layouts of their arguments.

import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";
import { EngineError } from "../errors.ts";

export interface FieldLayout {
  readonly name: string;
  /** "pointer", "float", "int32", "int64", or the name of a struct. */
  readonly type: string;
  readonly offset: number;
  /** Of one element. */
  readonly bytes: number;
  /** Of an array, else 0. */
  readonly length: number;
}

export interface StructLayout {
  readonly bytes: number;
  readonly fields: readonly FieldLayout[];
}

/** An operation of native/common, named as its struct without "Args", and that struct's bytes. */
export interface CpuOperation {
  readonly name: string;
  readonly args: Uint8Array;
}

/** Operations in native form, ready to be run any number of times. */
export interface CpuProgram {
  readonly __brand: "CpuProgram";
}

/** Copies row `rows[i]` of the table to row i of the target. Addresses are the host's. */
export interface Gather {
  readonly target: number;
  readonly table: number;
  readonly rowBytes: number;
  readonly rows: Float64Array;
  /** Those of them that may be on the disk. */
  readonly cold: Float64Array;
}

/** What the pool did for the GPU between `serve` and `rest`. */
export interface Served {
  readonly requests: number;
  readonly routes: number;
  /** Distinct within each request. */
  readonly experts: number;
  /** Of arithmetic. Reading the file has its own figures. */
  readonly microseconds: number;
  readonly readBytes: number;
  readonly readMicroseconds: number;
  /** Why a read failed. Its outputs are then wrong. */
  readonly failure?: string;
}

/** Threads that spin briefly for more work, then sleep. Jobs run one at a time, in order. */
export interface Pool {
  /** With `timed`, gives each operation's milliseconds. */
  run(program: CpuProgram, timed?: boolean): Promise<Float64Array | undefined>;
  gather(gather: Gather): Promise<void>;
  /** Reads runs of one mapped file past the page cache. A run is a target, a source and bytes. */
  read(runs: Float64Array, copyFunction: number): Promise<void>;
  /** Takes a packed HandOff, each packed ExpertBank in order, and the packed HostTiers. */
  attach(handOff: Uint8Array, banks: readonly Uint8Array[], tiers: Uint8Array): void;
  /** Answers the mailbox from now until `rest`. Both calls take about a microsecond. */
  serve(): void;
  rest(): Served;
  /** Whether a thread is still inside a request, as it may be after the GPU gave up on it. */
  busy(): boolean;
  /** Waits for the running job, then ends the threads. */
  close(): void;
}

interface Addon {
  readonly layouts: Readonly<Record<string, StructLayout>>;
  readonly constants: Readonly<Record<string, number>>;
  /** The GGUF type ids that the kernels decode. */
  readonly formats: readonly number[];
  /** By those ids: the bytes of a tile of native/cuda/packing.h, or 0 if it is not packed. */
  readonly packedBytes: Readonly<Record<number, number>>;
  /** The instruction sets that this processor can run, best first; "portable" is last. */
  readonly instructionSets: readonly string[];
  /** 0 on Linux. */
  readonly performanceCores: number;
  readonly Pool: new (threads: number, instructionSet: string) => Pool;
  compile(operations: readonly CpuOperation[]): CpuProgram;
  /** On the calling thread, for a few rows. */
  gather(gather: Gather): void;
}

export const ADDON = process.platform === "win32" ? "engine.win32.node" : "engine.node";

/** The path of a native build product, from the sources or from the bundle, if it was built. */
export function findBuilt(name: string): string | undefined {
  return ["../build/Release/", "../../build/Release/"]
    .map((folder) => fileURLToPath(new URL(folder + name, import.meta.url)))
    .find((path) => existsSync(path));
}

let loaded: Addon | undefined;

/** The best that this processor has, unless MORAINE_CPU_KERNELS names another. */
export function instructionSet(): string {
  const { instructionSets } = addon();
  const name = process.env.MORAINE_CPU_KERNELS || instructionSets[0];
  if (instructionSets.includes(name)) return name;
  const message = `MORAINE_CPU_KERNELS must be one of ${instructionSets.join(", ")}, not "${name}"`;
  throw new EngineError("invalid-option", message);
}

export function addon(): Addon {
  if (loaded) return loaded;
  const path = findBuilt(ADDON);
  if (!path) throw new Error("the engine's native addon is not built; run `pnpm build`");
  return (loaded = createRequire(import.meta.url)(path) as Addon);
}
