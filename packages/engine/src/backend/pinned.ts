import type { Device, HostBuffer } from "@moraine/cuda-runtime";
import { EngineError } from "../errors.ts";
import { alignUp } from "../ops/memory.ts";

/** A small buffer that kernels read or write in place, 16 bytes at a time. */
export async function allocatePinned(device: Device, bytes: number): Promise<HostBuffer> {
  const buffer = await device.allocateHost(alignUp(Math.max(bytes, 1), 16), { pin: true });
  if (buffer.pinned || device.kind === "host") return buffer;
  buffer.free();
  throw new EngineError("no-memory", `the system refused to pin ${bytes} bytes for the GPU`);
}
