// What the page shows.

import type { Engine } from "@moraine/engine";
import { Standby } from "../hosting/standby.ts";
import type { Queue } from "../http/queue.ts";
import type { Monitor } from "./monitor.ts";

export function statusOf(engine: Engine, queue: Queue, monitor: Monitor): object {
  const { layers, experts, inSlot } = engine.expertMap();
  return {
    state: engine instanceof Standby ? engine.state : "loaded",
    model: engine.name,
    plan: engine.plan,
    running: queue.running,
    waiting: queue.waiting,
    prompt: monitor.prompt,
    rates: monitor.rates,
    hitRate: monitor.hitRate,
    requests: monitor.requests,
    cache: engine.counters().cache,
    expertMap: { layers, experts, inSlot: Buffer.from(inSlot).toString("base64") },
  };
}
