// `moraine plan`: where every byte would go, without loading.

import { DEMO_MODEL, type MemoryPlan, type PlanEntry, planModel } from "@moraine/engine";
import type { Command } from "commander";
import { describePlan, formatBytes, formatCount, formatTable } from "../format.ts";
import { modelCommand, runtimeOptions } from "../loading.ts";
import type { Terminal } from "../terminal.ts";

export function planCommand(terminal: Terminal): Command {
  return modelCommand("plan", "show where every byte would go; with --vram-gib, even without a GPU")
    .option("--json", "print the plan as JSON")
    .action(async (model: string | undefined, flags: { json?: boolean }) => {
      const plan = await planModel(model ?? DEMO_MODEL, runtimeOptions(flags));
      if (flags.json) terminal.printJson(plan);
      else terminal.print(formatPlan(plan));
    });
}

function formatPlan(plan: MemoryPlan): string {
  const section = (title: string, entries: readonly PlanEntry[]): string[][] => {
    if (entries.length === 0) return [];
    const total = entries.reduce((sum, { bytes }) => sum + bytes, 0);
    const rows = entries.map(({ name, bytes }) => [`  ${name}`, formatBytes(bytes)]);
    return [[], [title, formatBytes(total)], ...rows];
  };
  const rows = [
    ...section("VRAM", plan.vram),
    ...section("RAM", plan.ram),
    ...section("Mapped file", plan.file),
  ];
  const sweep =
    plan.sweepTokens > plan.chunkTokens
      ? `, up to ${formatCount(plan.sweepTokens)} to a sweep of the experts`
      : "";
  const passes = `Prompts are read in chunks of up to ${formatCount(plan.chunkTokens)} tokens${sweep}.`;
  const sentences = [...plan.notes, passes, ...plan.limits];
  return [describePlan(plan), formatTable(rows, "lr"), "", ...sentences].join("\n");
}
