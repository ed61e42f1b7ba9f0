// How much RAM this process may still take.

import { readFileSync } from "node:fs";
import { freemem } from "node:os";
import { dirname } from "node:path";

function read(path: string): string {
  try {
    return readFileSync(path, "utf8");
  } catch {
    return "";
  }
}

const CGROUP_FILES = [
  { root: "", line: /^0::(.*)$/m, limit: "memory.max", used: "memory.current", prefix: "" },
  {
    root: "/memory",
    line: /^\d+:memory:(.*)$/m,
    limit: "memory.limit_in_bytes",
    used: "memory.usage_in_bytes",
    prefix: "total_",
  },
];

/** The least room under any cgroup above this process. Cached files give way, so they are room. */
export function cgroupRoom(membership: string, mount: string): number {
  let room = Infinity;
  for (const { root, line, limit, used, prefix } of CGROUP_FILES) {
    for (
      let group = line.exec(membership)?.[1];
      group;
      group = group === "/" ? "" : dirname(group)
    ) {
      const file = (name: string): string => read(`${mount}${root}${group}/${name}`);
      const most = Number.parseInt(file(limit));
      if (Number.isNaN(most)) continue;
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
