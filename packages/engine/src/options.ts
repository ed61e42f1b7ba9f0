// The options of a loaded model: their types, their checks, and the STRATA_* variables.

import { z } from "zod";
import { EngineError } from "./errors.ts";

export interface RuntimeOptions {
  /** Default: CUDA if this build and this machine have it. */
  device?: "auto" | "cuda" | "cpu";
  /** The most VRAM to use, the CUDA context included. Default: nearly all that is free. */
  vramGib?: number;
  /** The most RAM for the whole process. Default: what is free, less 4 GiB. */
  ramGib?: number;
  /** Tokens of context, for all requests together. Default: the model's own, as far as it fits. */
  context?: number;
  /** How many requests run at once. Default: up to 8, as their recurrent states fit. */
  parallel?: number;
  /** RAM for saved conversations; 0 turns saving off. Default: 8, or an eighth of RAM if less. */
  promptCacheGib?: number;
  /** Default: the physical performance cores. */
  threads?: number;
  /** How keys and values are stored. Default: f16. */
  kv?: "f16" | "q8" | "f32";
  /** Expert slots. Default: as many as fit in VRAM; on the CPU, no cache. */
  cacheSlots?: number;
  /** Keep in RAM only the experts that are not in VRAM. */
  residentExperts?: boolean;
  /** Keep at most this much of those in RAM, and read the rest from the file. */
  residentBudgetGib?: number;
  /** Speculative decoding: "auto", "on", "off", or the path of a file with a draft block. */
  draft?: string;
  /** The image projector: "auto" for the one beside the model, "off", or its path. */
  mmproj?: string;
  /** Larger pictures shrink to this. Default: 4,096 as far as that fits; on the CPU, 1,024. */
  imageMaxTokens?: number;
  exchangeRotate?: boolean;
  exchangeDuplex?: boolean;
  /** Decode with a Q8_0 copy of the hyper-connections. This rounds weights. Default: off. */
  hcQ8?: boolean;
  /** Keep the hyper-connections' originals in RAM. Implies `hcQ8`. */
  hcHost?: boolean;
  /** Write every decoded token's routing to this file. */
  routingTrace?: string;
}

/** What a caller hears of a load, and how it stops one. */
export interface LoadHooks {
  signal?: AbortSignal;
  onProgress?: (doneBytes: number, totalBytes: number) => void;
  log?: (message: string) => void;
}

export const LEAST_IMAGE_MAX_TOKENS = 64;

const SWITCH_VARIABLES = {
  exchangeRotate: "STRATA_EXCHANGE_ROTATE",
  exchangeDuplex: "STRATA_EXCHANGE_DUPLEX",
  hcQ8: "STRATA_HC_Q8",
  hcHost: "STRATA_HC_HOST",
} as const;

const schema = z
  .strictObject({
    device: z.enum(["auto", "cuda", "cpu"]),
    vramGib: z.number().positive(),
    ramGib: z.number().positive(),
    parallel: z.int().min(1).max(64),
    promptCacheGib: z.number().min(0),
    context: z.int().min(2),
    threads: z.int().min(1).max(512),
    kv: z.enum(["f16", "q8", "f32"]),
    cacheSlots: z.int().min(1),
    residentExperts: z.boolean(),
    residentBudgetGib: z.number().min(0),
    draft: z.string().min(1),
    mmproj: z.string().min(1),
    imageMaxTokens: z.int().min(LEAST_IMAGE_MAX_TOKENS).max(16_384),
    exchangeRotate: z.boolean(),
    exchangeDuplex: z.boolean(),
    hcQ8: z.boolean(),
    hcHost: z.boolean(),
    routingTrace: z.string().min(1),
  })
  .partial();

function readSwitch(variable: string): boolean | undefined {
  const value = process.env[variable];
  if (!value) return undefined;
  if (value === "1" || value === "0") return value === "1";
  throw new EngineError("invalid-option", `${variable} must be 1 or 0, not "${value}"`);
}

/** Checks the options, and fills the switches that they leave open from the environment. */
export function resolveOptions(given: RuntimeOptions): RuntimeOptions {
  const parsed = schema.safeParse(given);
  if (!parsed.success) {
    const [{ path, message }] = parsed.error.issues;
    throw new EngineError(
      "invalid-option",
      `${path.length ? `option ${path.join(".")}` : "options"}: ${message}`,
    );
  }
  const options: RuntimeOptions = parsed.data;
  // An option outranks a variable also through what it implies.
  if (given.hcHost) options.hcQ8 ??= true;
  if (given.hcQ8 === false) options.hcHost ??= false;
  for (const [name, variable] of Object.entries(SWITCH_VARIABLES)) {
    options[name as keyof typeof SWITCH_VARIABLES] ??= readSwitch(variable);
  }
  if (options.hcHost && options.hcQ8 === false) {
    const [host, q8] = given.hcHost
      ? ["--hc-host", "--no-hc-q8"]
      : ["STRATA_HC_HOST=1", "STRATA_HC_Q8=0"];
    throw new EngineError("invalid-option", `${host} needs the Q8_0 copy; drop ${q8}`);
  }
  if (options.hcHost) options.hcQ8 = true;
  return options;
}
