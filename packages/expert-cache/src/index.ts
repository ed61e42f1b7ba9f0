export type * from "./contract.ts";
export { CacheError } from "./errors.ts";
export { cacheFootprint, type CacheShape } from "./layout.ts";
export { openExpertCache } from "./open.ts";
export { decodeTrace, encodeTraceRecord, type TraceRecord } from "./trace/format.ts";
export { replayTrace, type ReplayOptions, type ReplayResult } from "./trace/replay.ts";
