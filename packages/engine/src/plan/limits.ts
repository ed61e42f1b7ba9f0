// Says what limits the speed under a plan, and what would help.

import { placementBytes, type PlacementMode } from "@moraine/hyper-connection";
import type { MemoryPlan } from "../memory-plan.ts";
import type { Blueprint } from "../model/blueprint.ts";
import { gib, sum } from "../sizes.ts";

/** With fewer tokens to a sweep of the experts, a GPU mostly waits for them. */
const SHORT_SWEEP = 4096;

const count = (value: number): string => Math.round(value).toLocaleString("en");

export function describeLimits(
  plan: Omit<MemoryPlan, "limits">,
  { banks, connections }: Blueprint,
  pairs: PlacementMode | undefined,
  canMiss: boolean,
): string[] {
  if (plan.device === "cpu") return ["The CPU limits prompts, and the RAM's bandwidth decoding."];
  if (!canMiss) return ["All weights are in VRAM, so the GPU itself limits the speed."];
  const expertBytes = sum(banks.map((bank) => bank.experts * bank.blockBytes)) / plan.experts;
  const onDisk = plan.file.find(({ name }) => name === "experts")?.bytes;
  const limits = [
    onDisk
      ? `The disk limits the speed: ${gib(onDisk)} of experts are in neither VRAM nor RAM, and each sweep of a prompt reads them. More RAM or a smaller pack would help.`
      : `The PCIe link and the CPU limit the speed: ${count(plan.experts - plan.slots)} experts have no slot.`,
  ];
  if (plan.sweepTokens < Math.min(SHORT_SWEEP, plan.contextLength)) {
    limits.push(
      `VRAM limits prompts to ${count(plan.sweepTokens)} tokens a sweep. More --vram-gib would help.`,
    );
  }
  if (plan.lentBytes > 0) {
    const lent = Math.min(plan.slots, plan.lentBytes / expertBytes);
    limits.push(
      `A full context and ${plan.parallel} requests at once take ${count(lent)} of the slots while they last.`,
    );
  }
  if (pairs && !pairs.host) {
    const bytesIn = (mode: PlacementMode) => placementBytes(connections, mode).device;
    const gained = (bytesIn(pairs) - bytesIn({ q8: true, host: true })) / expertBytes;
    const price = pairs.q8 ? "" : ", and decode with the hyper-connections rounded to Q8_0";
    if (gained >= 1) limits.push(`--hc-host would give ${count(gained)} more slots${price}.`);
  }
  return limits;
}
