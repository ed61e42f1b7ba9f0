// One request's way from the queue through the engine to its response, for every protocol.

import { setTimeout as sleep } from "node:timers/promises";
import type { Engine, Generation, Reply } from "@moraine/engine";
import type { Monitor } from "../monitor/monitor.ts";
import type { Exchange, ReplyWriter } from "../protocols/contract.ts";
import { ApiError } from "./api-error.ts";
import { Outlet } from "./outlet.ts";
import type { Place, Queue } from "./queue.ts";

/** Heartbeats' worth of waiting after which a whole reply sends its headers ahead. */
const PATIENCE = 6;

interface Job {
  route: string;
  place: Place;
  generations: readonly Generation[];
  writer: ReplyWriter;
}

interface AnswererParts {
  engine: Engine;
  queue: Queue;
  monitor: Monitor;
  heartbeatSeconds: number;
}

export class Answerer {
  #reportFailure!: (failure: Error) => void;
  /** Resolves when a request finds that the device has failed. */
  readonly failed = new Promise<Error>((resolve) => (this.#reportFailure = resolve));

  constructor(private readonly parts: AnswererParts) {}

  /** Never rejects once the request has its place: from there on, errors are responses. */
  async answer(route: string, exchange: Exchange, client: AbortSignal): Promise<Response> {
    const { engine, queue, monitor } = this.parts;
    const { writer } = exchange;
    const place = queue.enter(client);
    let generations: Generation[];
    try {
      generations = await exchange.start(engine, { signal: place.signal, ...monitor.watch() });
    } catch (cause) {
      place.leave();
      const error = this.#explain(route, cause);
      const events = exchange.stream ? writer.refuse?.(error) : undefined;
      if (events === undefined) return error.respond(writer.errorBody(error));
      return new Response(events, { headers: { "content-type": "text/event-stream" } });
    }
    const job = { route, place, generations, writer };
    return exchange.stream ? this.#stream(job) : this.#whole(job);
  }

  #stream(job: Job): Response {
    const { writer, generations } = job;
    const outlet = this.#outlet(job, "text/event-stream", () => writer.heartbeat());
    outlet.write(writer.open(generations));
    void this.#run(job, (events) => outlet.write(events)).then((result) =>
      outlet.end(result instanceof ApiError ? writer.fail(result) : ""),
    );
    return outlet.response;
  }

  async #whole(job: Job): Promise<Response> {
    const { writer } = job;
    const running = this.#run(job, () => {});
    const early = await within(PATIENCE * this.parts.heartbeatSeconds, running);
    if (early instanceof ApiError) return early.respond(writer.errorBody(early));
    if (early) {
      return new Response(writer.whole(early), { headers: { "content-type": "application/json" } });
    }

    // Clients and proxies give up on silence, and JSON may start with white space.
    const outlet = this.#outlet(job, "application/json", () => "\n");
    void running.then((result) =>
      result instanceof ApiError ? outlet.sever(result) : outlet.end(writer.whole(result)),
    );
    return outlet.response;
  }

  /** Choices run one after another, so each finds the prompt cached. */
  async #run(job: Job, send: (events: string) => void): Promise<Reply[] | ApiError> {
    const { route, place, generations, writer } = job;
    try {
      const replies: Reply[] = [];
      for (const [choice, generation] of generations.entries()) {
        for await (const event of generation) {
          if (event.type === "done") replies.push(event.reply);
          else send(writer.part(event, choice));
        }
        // No finish reason says this, and an agent tries again after a server's error.
        const { problem } = replies[choice];
        if (problem) throw new ApiError("invalid_output", problem);
      }
      send(writer.close(replies));
      this.parts.monitor.answered(route, replies);
      return replies;
    } catch (cause) {
      return this.#explain(route, cause);
    } finally {
      place.leave();
    }
  }

  #explain(route: string, cause: unknown): ApiError {
    const { engine, monitor } = this.parts;
    const { failure } = engine;
    const error =
      failure && cause === failure
        ? new ApiError("server_error", `the device has failed: ${failure.message}`)
        : ApiError.from(cause);
    monitor.failed(route, error);
    if (failure) this.#reportFailure(failure);
    return error;
  }

  #outlet({ place }: Job, contentType: string, heartbeat: () => string): Outlet {
    const { heartbeatSeconds } = this.parts;
    return new Outlet({ contentType, heartbeatSeconds, heartbeat, onCancel: place.abandon });
  }
}

/** The promise's value, or undefined if it takes longer. */
async function within<T>(seconds: number, promise: Promise<T>): Promise<T | undefined> {
  const timer = new AbortController();
  try {
    return await Promise.race([
      promise,
      sleep(seconds * 1000, undefined, { signal: timer.signal }),
    ]);
  } finally {
    timer.abort();
  }
}
