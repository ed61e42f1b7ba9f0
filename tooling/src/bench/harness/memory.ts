// Watches the peak memory of another process from outside.

import { execFile, spawn } from "node:child_process";
import { readFile } from "node:fs/promises";
import { createInterface } from "node:readline";

export interface Peaks {
  /** Anonymous memory. That includes Moraine's pinned buffers, and no mapped file. */
  ramBytes: number;
  /** All that is in use on the first GPU; 0 without nvidia-smi. */
  vramBytes: number;
}

const QUERY = ["--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"];

/** Call the result while the process still lives: it takes a last sample and stops. */
export function watchMemory(pid: number | undefined): () => Promise<Peaks> {
  const peaks: Peaks = { ramBytes: 0, vramBytes: 0 };
  const note = (name: keyof Peaks, bytes: number): void => {
    if (bytes > peaks[name]) peaks[name] = bytes;
  };
  const noteVram = (mib: string): void => note("vramBytes", Number(mib) * 2 ** 20);
  const sampleRam = async (): Promise<void> => {
    const status = await readFile(`/proc/${pid}/status`, "utf8").catch(() => "");
    note("ramBytes", Number(/^RssAnon:\s+(\d+)/m.exec(status)?.[1]) * 1024);
  };

  const timer = setInterval(() => void sampleRam(), 100);
  // One looping nvidia-smi, because starting it again and again would disturb the timing.
  const loop = spawn("nvidia-smi", [...QUERY, "-lms", "500"], {
    stdio: ["ignore", "pipe", "ignore"],
  });
  loop.on("error", () => {});
  createInterface(loop.stdout).on("line", noteVram);

  return async () => {
    clearInterval(timer);
    // A child that failed to start has no id, and killing it would signal our own process group.
    if (loop.pid) loop.kill("SIGKILL");
    await sampleRam();
    noteVram(await new Promise((done) => execFile("nvidia-smi", QUERY, (_, text) => done(text))));
    return peaks;
  };
}
