// An architecture's metadata, checked as it is read. It remembers which keys were read.

import type { GgufModel } from "@moraine/gguf";
import { EngineError } from "../errors.ts";

/** Above any real size, and low enough that products of two stay exact and allocations sane. */
const LARGEST_SIZE = 2 ** 24;

/** GGUF files that are published beside models, by their `general.type`. */
const COMPANIONS = new Map<unknown, string>([
  ["mmproj", "an image projector"],
  ["adapter", "a LoRA adapter"],
  ["imatrix", "an importance matrix"],
]);

export class Hyperparameters {
  readonly architecture: string;
  private readonly claimed = new Set<string>();

  constructor(
    private readonly file: GgufModel,
    { isCompanion = false } = {},
  ) {
    const companion = !isCompanion && COMPANIONS.get(file.metadata.get("general.type"));
    this.check(!companion, `it is ${companion}, not a model`, "name the model that it belongs to");
    const architecture = file.metadata.get("general.architecture");
    this.check(typeof architecture === "string", "it names no architecture");
    this.architecture = architecture as string;
  }

  /** A sound GGUF file that fails this was written so, and would be the same if fetched again. */
  check(holds: boolean, problem: string, remedy = "use another conversion of the model"): void {
    if (holds) return;
    throw new EngineError("bad-model", `${this.file.files[0]} is unusable: ${problem}; ${remedy}`);
  }

  support(holds: boolean, feature: string, remedy = "use another model"): void {
    if (holds) return;
    const message = `${this.file.files[0]}: ${feature} is not supported; ${remedy}`;
    throw new EngineError("unsupported", message);
  }

  get(key: string): unknown {
    this.claimed.add(key);
    return this.file.metadata.get(`${this.architecture}.${key}`);
  }

  /** The keys under the architecture's name that nobody has asked for. */
  unclaimed(): string[] {
    const prefix = `${this.architecture}.`;
    const own = [...this.file.metadata.keys()].filter((key) => key.startsWith(prefix));
    return own.map((key) => key.slice(prefix.length)).filter((key) => !this.claimed.has(key));
  }

  flag(key: string, fallback: boolean): boolean {
    const value = this.get(key) ?? fallback;
    this.expect(typeof value === "boolean", key);
    return value as boolean;
  }

  /** A whole number, zero or more. */
  index(key: string, fallback?: number): number {
    const value = Number(this.present(key, fallback));
    this.expect(Number.isInteger(value) && value >= 0 && value <= LARGEST_SIZE, key);
    return value;
  }

  /** A whole number, one or more. */
  size(key: string, fallback?: number): number {
    const value = this.index(key, fallback);
    this.expect(value > 0, key);
    return value;
  }

  positive(key: string, fallback?: number): number {
    const value = Number(this.present(key, fallback));
    this.expect(Number.isFinite(value) && value > 0, key);
    return value;
  }

  /** At least `length` whole numbers or booleans, zero or more, exactly. */
  integers(key: string, length: number): bigint[] {
    const list = this.present(key);
    this.expect(Array.isArray(list) && list.length >= length, key);
    return (list as unknown[]).map((item) => {
      const whole = typeof item !== "string" && Number.isInteger(Number(item)) && Number(item) >= 0;
      this.expect(whole, key);
      return BigInt(item as number);
    });
  }

  /** Exactly so many finite numbers. */
  numbers(key: string, length: number): number[] {
    const list = this.present(key) as number[];
    this.expect(Array.isArray(list) && list.length === length && list.every(Number.isFinite), key);
    return list;
  }

  private present(key: string, fallback?: number): unknown {
    const value = this.get(key) ?? fallback;
    this.check(value !== undefined, `${this.architecture}.${key} is missing`);
    return value;
  }

  private expect(holds: boolean, key: string): void {
    if (holds) return;
    const value = String(this.get(key)).slice(0, 60);
    this.check(false, `${this.architecture}.${key} cannot be ${value}`);
  }
}
