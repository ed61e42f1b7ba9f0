// Watches the peak memory of another process from outside.

import { execFile, spawn } from "node:child_process";
import { readFile } from "node:fs/promises";
import { createInterface } from "node:readline";

export interface Peaks {
  /** Anonymous memory, with pinned buffers. Given a file: all resident memory, and its cached pages. */
  ramBytes: number;
  /** All that is in use on the first GPU; 0 without nvidia-smi. */
  vramBytes: number;
}

const QUERY = ["--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"];
/** For util-linux's fincore. */
export const CACHED_BYTES = ["-nb", "-o", "RES"];

/** Call the result while the process still lives: it takes a last sample and stops. */
export function watchMemory(pid: number | undefined, file?: string): () => Promise<Peaks> {
  const peaks: Peaks = { ramBytes: 0, vramBytes: 0 };
  const note = (name: keyof Peaks, bytes: number): void => {
    if (bytes > peaks[name]) peaks[name] = bytes;
  };
  const noteVram = (mib: string): void => note("vramBytes", Number(mib) * 2 ** 20);
  const sampleRam = async (): Promise<void> => {
    const status = await readFile(`/proc/${pid}/status`, "utf8").catch(() => "");
    const bytesOf = (name: string) =>
      1024 * Number(RegExp(`^${name}:\\s+(\\d+)`, "m").exec(status)?.[1]);
    note("ramBytes", file ? bytesOf("VmRSS") + cachedBytes : bytesOf("RssAnon"));
  };
  let cachedBytes = 0;
  const sampleCache = (path: string) =>
    execFile("fincore", [...CACHED_BYTES, path], (error, text) => {
      cachedBytes = error ? Infinity : Number(text);
    });
  const cacheTimer = file && setInterval(sampleCache, 1000, file);

  const timer = setInterval(() => void sampleRam(), 100);
  // One looping nvidia-smi, because starting it again and again would disturb the timing.
  const loop = spawn("nvidia-smi", [...QUERY, "-lms", "500"], {
    stdio: ["ignore", "pipe", "ignore"],
  });
  loop.on("error", () => {});
  createInterface(loop.stdout).on("line", noteVram);

  return async () => {
    clearInterval(timer);
    clearInterval(cacheTimer);
    // A child that failed to start has no id, and killing it would signal our own process group.
    if (loop.pid) loop.kill("SIGKILL");
    await sampleRam();
    noteVram(await new Promise((done) => execFile("nvidia-smi", QUERY, (_, text) => done(text))));
    return peaks;
  };
}
