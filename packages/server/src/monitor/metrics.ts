// The Prometheus metrics that are read off the engine, the queue and the monitor at each scrape.

import type { Engine, EngineCounters } from "@moraine/engine";
import { Counter, Gauge } from "prom-client";
import type { Queue } from "../http/queue.ts";
import type { Monitor } from "./monitor.ts";

type Reading<Source> = [name: string, help: string, read: (source: Source) => number];

const ENGINE: Reading<EngineCounters>[] = [
  ["expert_slots", "Expert slots in VRAM.", (c) => c.cache.slots],
  ["expert_hits_total", "Experts found in a slot.", (c) => c.cache.hits],
  ["expert_misses_total", "Experts served from elsewhere.", (c) => c.cache.misses],
  ["expert_exchanges_total", "Experts given a slot.", (c) => c.cache.exchanges],
  ["expert_file_reads_total", "Experts read from the file.", (c) => c.cache.fileReads],
  ["expert_to_device_bytes_total", "Copied to VRAM.", (c) => c.cache.bytesToDevice],
  ["expert_to_host_bytes_total", "Copied back to RAM.", (c) => c.cache.bytesToHost],
  ["expert_host_copy_bytes_total", "Copied within RAM.", (c) => c.cache.hostCopyBytes],
  [
    "expert_rotated_bytes_total",
    "Copies that rotation saved.",
    (c) => c.cache.hostCopyBytesAvoided,
  ],
  ["hc_staged_bytes_total", "Hyper-connections staged for prefill.", (c) => c.hc.stagedBytes],
  ["hc_wait_seconds_total", "Waiting for that staging.", (c) => c.hc.waitedMilliseconds / 1000],
  ["draft_offered_total", "Drafted tokens.", (c) => c.draft.offered],
  ["draft_accepted_total", "Drafted tokens that were kept.", (c) => c.draft.accepted],
  ["prompt_cache_checkpoints", "Saved states.", (c) => c.promptCache.checkpoints],
  ["prompt_cache_bytes", "RAM held by saved states.", (c) => c.promptCache.bytes],
];

const QUEUE: Reading<Queue>[] = [
  ["requests_running", "Requests that run now.", (q) => q.running],
  ["requests_waiting", "Requests in the queue.", (q) => q.waiting],
];

const MONITOR: Reading<Monitor>[] = [
  ["read_tokens_total", "Prompt tokens that were computed.", (m) => m.tokens.read],
  ["cached_tokens_total", "Prompt tokens that were reused.", (m) => m.tokens.cached],
  ["generated_tokens_total", "Generated tokens.", (m) => m.tokens.generated],
  ["prompt_tokens_per_second", "Of the latest reply.", (m) => m.rates.prompt],
  ["decode_tokens_per_second", "Of the latest reply.", (m) => m.rates.decode],
];

const PROCESS: Reading<NodeJS.MemoryUsage>[] = [
  ["resident_memory_bytes", "The process's RAM, mapped pages included.", (m) => m.rss],
  ["heap_used_bytes", "The JavaScript heap.", (m) => m.heapUsed],
];

export function registerMetrics(engine: Engine, queue: Queue, monitor: Monitor): void {
  const registers = [monitor.registry];

  function register<Source>(readings: Reading<Source>[], source: () => Source): void {
    for (const [name, help, read] of readings) {
      const collect = (): void => {
        metric.reset();
        metric.inc(read(source()));
      };
      const settings = { name: `moraine_${name}`, help, registers, collect };
      const metric = name.endsWith("_total") ? new Counter(settings) : new Gauge(settings);
    }
  }

  register(ENGINE, () => engine.counters());
  register(QUEUE, () => queue);
  register(MONITOR, () => monitor);
  register(PROCESS, () => process.memoryUsage());

  const planned = new Gauge({
    name: "moraine_planned_bytes",
    help: "The memory plan.",
    labelNames: ["place", "use"],
    registers,
  });
  for (const place of ["vram", "ram", "file"] as const) {
    for (const { name, bytes } of engine.plan[place]) planned.inc({ place, use: name }, bytes);
  }
}
