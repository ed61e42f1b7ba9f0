// How much RAM this process may still take, and how many cores are worth a thread.

import { readFileSync } from "node:fs";
import { availableParallelism, freemem } from "node:os";
import { dirname } from "node:path";
import { addon } from "../backend/addon.ts";

function read(path: string): string {
  try {
    return readFileSync(path, "utf8");
  } catch {
    return "";
  }
}

const CGROUP_FILES = [
  {
    root: "",
    line: /^0::(.*)$/m,
    limits: ["memory.max", "memory.high"],
    used: "memory.current",
    prefix: "",
  },
  {
    root: "/memory",
    line: /^\d+:memory:(.*)$/m,
    limits: ["memory.limit_in_bytes"],
    used: "memory.usage_in_bytes",
    prefix: "total_",
  },
];

/** The folders of the process's cgroup and of those above it. */
function groupsOf(membership: string, line: RegExp, mount: string): string[] {
  const folders = [];
  for (let group = line.exec(membership)?.[1]; group; group = group === "/" ? "" : dirname(group)) {
    folders.push(mount + group);
  }
  return folders;
}

/** The least room under any cgroup above this process. Cached files give way, so they are room. */
export function cgroupRoom(membership: string, mount: string): number {
  let room = Infinity;
  for (const { root, line, limits, used, prefix } of CGROUP_FILES) {
    for (const folder of groupsOf(membership, line, mount + root)) {
      const file = (name: string): string => read(`${folder}/${name}`);
      const most = Math.min(...limits.map((limit) => Number.parseInt(file(limit)) || Infinity));
      if (most === Infinity) continue;
      const cached = file("memory.stat").matchAll(
        RegExp(`^${prefix}(?:in)?active_file (\\d+)`, "gm"),
      );
      const reclaimable = [...cached].reduce((sum, [, bytes]) => sum + Number(bytes), 0);
      room = Math.min(room, most - Number(file(used)) + reclaimable);
    }
  }
  return room;
}

export const freeRam = (): number =>
  Math.min(freemem(), cgroupRoom(read("/proc/self/cgroup"), "/sys/fs/cgroup"));

/** The least quota of any cgroup above this process, in cores. */
export function cgroupCores(membership: string, mount: string): number {
  const quotas = [
    ...groupsOf(membership, /^0::(.*)$/m, mount).map((folder) => read(`${folder}/cpu.max`)),
    ...groupsOf(membership, /^\d+:(?:cpu|cpu,cpuacct):(.*)$/m, `${mount}/cpu`).map(
      (folder) => `${read(`${folder}/cpu.cfs_quota_us`)} ${read(`${folder}/cpu.cfs_period_us`)}`,
    ),
  ].map((text) => text.trim().split(/\s+/).map(Number));
  return Math.min(...quotas.map(([quota, period]) => (quota > 0 ? quota / period : Infinity)));
}

/** The numbers in a list such as "0-3,8". */
function listed(text: string): number[] {
  return Array.from(text.matchAll(/(\d+)(?:-(\d+))?/g)).flatMap(([, first, last = first]) =>
    Array.from({ length: Number(last) - Number(first) + 1 }, (_, i) => Number(first) + i),
  );
}

/** How many physical performance cores the `allowed` CPUs lie on. 0 if `devices` does not tell. */
export function performanceCores(allowed: string, devices: string): number {
  const fast = listed(read(`${devices}/cpu_core/cpus`));
  const cpus = listed(allowed).filter((cpu) => fast.length === 0 || fast.includes(cpu));
  const cores = cpus.map((cpu) =>
    read(`${devices}/system/cpu/cpu${cpu}/topology/thread_siblings_list`),
  );
  return new Set(cores.filter(Boolean)).size;
}

/**
 * The slowest thread sets the pool's pace, so it leaves out efficiency cores and second threads of
 * a core. Beside a GPU, one CPU launches the windows and one is left to the system.
 */
export function defaultThreads(onGpu: boolean): number {
  const allowed = /^Cpus_allowed_list:(.*)$/m.exec(read("/proc/self/status"))?.[1] ?? "";
  const cpus = Math.min(
    availableParallelism(),
    cgroupCores(read("/proc/self/cgroup"), "/sys/fs/cgroup"),
  );
  const cores = performanceCores(allowed, "/sys/devices") || addon().performanceCores || cpus;
  return Math.max(1, Math.floor(Math.min(cores, cpus - (onGpu ? 2 : 0))));
}
