import type { Dialect } from "./dialect.ts";
import { granite } from "./granite.ts";
import { hermes } from "./hermes.ts";
import { qwenXml } from "./qwen-xml.ts";

/** The last takes any template, and a model without one. */
const DIALECTS = [granite, qwenXml, hermes];

export function dialectOf(template: string): Dialect {
  return DIALECTS.find((dialect) => dialect.recognises(template))!;
}
