// What the server has done: the log's lines, and the figures behind /metrics and /status.

import type { GenerationOptions, Reply } from "@moraine/engine";
import { Counter, Histogram, Registry } from "prom-client";
import type { ApiError } from "../http/api-error.ts";

/** Tokens come in bursts, so a shorter stretch says little about the rate. */
const SETTLING_MILLISECONDS = 250;

export class Monitor {
  readonly registry = new Registry();
  /** They move while a request runs, and count those that are cut off too. */
  readonly tokens = { read: 0, cached: 0, generated: 0 };
  /** Tokens a second, of the latest reply. The decode rate follows a running one. */
  readonly rates = { prompt: 0, decode: 0 };
  /** How far the latest prompt has been read. */
  prompt = { done: 0, total: 0 };
  /** The share of the latest reply's experts that were in a slot. Null until that reply is whole. */
  hitRate: number | null = null;
  /** Requests are numbered as they enter, so that the page can tell whether its own has started. */
  readonly requests = { entered: 0, started: 0 };

  readonly #requests = new Counter({
    name: "moraine_requests_total",
    help: "Answers and refusals. The outcome is ok or the error's code.",
    labelNames: ["route", "outcome"],
    registers: [this.registry],
  });
  readonly #seconds = new Counter({
    name: "moraine_model_seconds_total",
    help: "Time that finished replies spent in each phase.",
    labelNames: ["phase"],
    registers: [this.registry],
  });
  readonly #firstToken = new Histogram({
    name: "moraine_time_to_first_token_seconds",
    help: "From entering the queue to the first generated token.",
    buckets: [0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300],
    registers: [this.registry],
  });

  constructor(private readonly log: (line: string) => void = () => {}) {}

  /** The hooks for one request. */
  watch(): Pick<GenerationOptions, "onPromptProgress" | "onToken"> {
    const entered = performance.now();
    let [read, generated, firstToken] = [0, 0, 0];
    const number = ++this.requests.entered;
    const start = (): void => {
      if (number <= this.requests.started) return;
      this.requests.started = number;
      this.hitRate = null;
    };
    return {
      onPromptProgress: (done, total) => {
        start();
        this.tokens.read += done - read;
        this.prompt = { done, total };
        read = done < total ? done : 0;
      },
      onToken: () => {
        const now = performance.now();
        this.tokens.generated++;
        if (generated++ === 0) {
          start();
          firstToken = now;
          this.#firstToken.observe((now - entered) / 1000);
          this.prompt = { done: 0, total: 0 };
        } else if (now - firstToken > SETTLING_MILLISECONDS) {
          this.rates.decode = (1000 * (generated - 1)) / (now - firstToken);
        }
      },
    };
  }

  answered(route: string, replies: readonly Reply[]): void {
    this.#requests.inc({ route, outcome: "ok" });
    for (const reply of replies) this.#count(route, reply);
  }

  #count(route: string, { usage, stats, finishReason }: Reply): void {
    this.#seconds.inc({ phase: "prompt" }, stats.promptSeconds);
    this.#seconds.inc({ phase: "decode" }, stats.decodeSeconds);
    this.tokens.cached += usage.cachedTokens;
    this.rates.prompt = stats.promptTokensPerSecond || this.rates.prompt;
    this.rates.decode = stats.decodeTokensPerSecond || this.rates.decode;
    const { hits, misses } = stats.cache;
    this.hitRate = hits + misses > 0 ? hits / (hits + misses) : null;
    this.log(
      `${route} ${finishReason}: ${usage.promptTokens} prompt tokens ` +
        `(${usage.cachedTokens} cached) in ${stats.promptSeconds.toFixed(2)} s, ` +
        `${usage.outputTokens} generated at ${stats.decodeTokensPerSecond.toFixed(1)}/s`,
    );
  }

  failed(route: string, { status, code, cause }: ApiError): void {
    this.#requests.inc({ route, outcome: code });
    const stack = code === "server_error" && cause instanceof Error ? `: ${cause.stack}` : "";
    this.log(`${route} ${status} ${code}${stack}`);
  }
}
