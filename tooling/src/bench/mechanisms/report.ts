// The tables of the mechanisms' benchmark, and whether each target holds.

import type { Distance } from "../../oracle/distance.ts";
import { mean } from "../../statistics.ts";
import { formatExchangeTable, type ExchangeTiming } from "../exchange.ts";
import * as format from "../harness/format.ts";
import { figure, gib, percent, whole } from "../harness/format.ts";
import type { Peaks } from "../harness/memory.ts";
import { ARMS, type Arm, type ArmResult, type Slots } from "./tasks.ts";

export interface ArmRun extends ArmResult, Peaks {
  kind: "arm";
  arm: Arm;
  budget: number;
  order: string;
}

export type Entry =
  | ArmRun
  | ({ kind: "plain"; budget: number } & Slots)
  | ({ kind: "kl"; tokens: number } & Distance)
  | { kind: "exchange"; timings: ExchangeTiming[]; linkMilliseconds: number };

/** A row of the last table. Without `holds` it has no target. */
interface Finding {
  subject: string;
  measured: string;
  holds?: boolean;
}

const ARM_NAMES = Object.keys(ARMS) as Arm[];

const ofKind = <Kind extends Entry["kind"]>(entries: readonly Entry[], kind: Kind) =>
  entries.filter((entry): entry is Extract<Entry, { kind: Kind }> => entry.kind === kind);
const budgetsOf = (runs: readonly ArmRun[]): number[] =>
  [...new Set(runs.map(({ budget }) => budget))].sort((a, b) => a - b);
const nameOf = (run: ArmRun): string => `${run.arm} at ${run.budget} GiB, ${run.order}`;
const promptRateOf = (run: ArmRun): number => mean([run.promptRate, ...run.morePromptRates]);

/** One arm at one budget, over the orders in which it ran. */
function summarize(all: readonly ArmRun[], budget: number, arm: Arm) {
  const runs = all.filter((run) => run.budget === budget && run.arm === arm);
  if (runs.length === 0) return undefined;
  return {
    ...runs[0],
    runs: runs.toSorted((a, b) => b.order.localeCompare(a.order)),
    decodeRate: mean(runs.map((run) => run.decodeRate)),
    promptRate: mean(runs.map(promptRateOf)),
    ramBytes: Math.max(...runs.map((run) => run.ramBytes)),
    vramBytes: Math.max(...runs.map((run) => run.vramBytes)),
  };
}

function armTable(runs: readonly ArmRun[]): string {
  const header = ["VRAM", "Arm", "Slots", "Decode", "Hits", "Prompt", "Peak RAM", "Peak VRAM"];
  const work = ["Tokens", "Exchanges", "Evicted", "Host copies", "File reads", "Staged"];
  const rows = budgetsOf(runs)
    .flatMap((budget) => ARM_NAMES.flatMap((arm) => summarize(runs, budget, arm) ?? []))
    .map(({ runs: orders, counters: { cache, hc }, ...arm }) => [
      `${arm.budget} GiB`,
      arm.arm,
      whole(arm.slots),
      orders.map((run) => figure(run.decodeRate)).join(" / "),
      percent(arm.hitRate ?? 0),
      orders.map((run) => whole(promptRateOf(run))).join(" / "),
      gib(arm.ramBytes),
      gib(arm.vramBytes),
      whole(arm.tokens.length),
      whole(cache.exchanges),
      gib(cache.bytesToHost),
      gib(cache.hostCopyBytes),
      whole(cache.fileReads),
      gib(hc.stagedBytes),
    ]);
  return format.markdownTable([...header, ...work], rows, 2);
}

/** A rule that every one of `runs` must obey. */
function rule(subject: string, runs: ArmRun[], obeys: (run: ArmRun) => boolean): Finding[] {
  if (runs.length === 0) return [];
  const broken = runs.filter((run) => !obeys(run)).map(nameOf);
  const measured = broken.length > 0 ? `not in ${broken.join("; ")}` : `in ${runs.length} runs`;
  return [{ subject, measured, holds: broken.length === 0 }];
}

function identity(runs: ArmRun[]): Finding[] {
  const longest = runs.toSorted((a, b) => b.tokens.length - a.tokens.length)[0]?.tokens ?? [];
  const agrees = (tokens: number[]): boolean => tokens.every((token, i) => token === longest[i]);
  const complete = runs.filter(({ tokens }) => tokens.length === longest.length).length;
  const same = `The same ${whole(longest.length)} token ids (${complete} runs generate them all)`;
  const cancelled = runs.filter((run) => run.tokensAfterCancelling);
  return [
    ...(runs.length > 1 ? rule(same, runs, (run) => agrees(run.tokens)) : []),
    ...rule("The same again after a cancelled request", cancelled, (run) =>
      agrees(run.tokensAfterCancelling!),
    ),
  ];
}

function work(runs: ArmRun[]): Finding[] {
  const of = (...arms: Arm[]) => runs.filter(({ arm }) => arms.includes(arm));
  const resident = of("resident", "no-rotate", "no-duplex", "neither");
  const most = Math.max(...runs.map(({ tokens }) => tokens.length));
  const mode = ({ arm }: ArmRun) => (arm === "budget" ? arm : "mirror");
  return [
    ...rule("Each arm runs in its mode", runs, (run) =>
      resident.includes(run) ? run.mode === "resident" : run.mode === mode(run),
    ),
    ...rule(
      `Resident mode: 3,000 exchanges or more in ${whole(most)} tokens`,
      resident.filter(({ tokens }) => tokens.length === most),
      ({ counters }) => counters.cache.exchanges >= 3000,
    ),
    ...rule(
      "Rotation: no host bytes copied",
      of("resident", "no-duplex"),
      ({ counters: { cache } }) => cache.bytesToHost > 0 && cache.hostCopyBytes === 0,
    ),
    ...rule(
      "Without rotation: host bytes copied equal bytes evicted",
      of("no-rotate", "neither"),
      ({ counters: { cache } }) =>
        cache.bytesToHost > 0 && cache.hostCopyBytes === cache.bytesToHost,
    ),
    ...rule("Budget mode reads the file", of("budget"), (run) => run.counters.cache.fileReads > 0),
    ...rule(
      "Bytes are staged with `--hc-host`, and only then",
      runs,
      ({ arm, counters }) => counters.hc.stagedBytes > 0 === ARMS[arm].hcHost,
    ),
  ];
}

function comparisons(entries: readonly Entry[], budget: number): Finding[] {
  const arm = (name: Arm) => summarize(ofKind(entries, "arm"), budget, name);
  const [mirror, resident, unstaged] = [arm("mirror"), arm("resident"), arm("no-hc-host")];
  const plain = ofKind(entries, "plain").find((entry) => entry.budget === budget);
  const findings: Finding[] = [];
  const add = (subject: string, measured: string, holds?: boolean): void =>
    void findings.push({ subject: `${budget} GiB: ${subject}`, measured, holds });
  const moreSlots = (other: Slots): string =>
    `${gib(mirror!.slotBytes - other.slotBytes)} GiB, ${whole(mirror!.slots - other.slots)} slots`;

  if (mirror && resident) {
    const rate = resident.decodeRate / mirror.decodeRate;
    add("resident decodes at 95% of mirror's rate or more", percent(rate), rate >= 0.95);
    const saved = (mirror.ramBytes - resident.ramBytes) / resident.slotBytes;
    add("and saves RAM of 70% of the cache's size or more", percent(saved), saved >= 0.7);
  }
  const baselines = { rotation: "no-rotate", duplex: "no-duplex", both: "neither" } as const;
  for (const [mechanism, name] of Object.entries(baselines)) {
    const baseline = arm(name);
    if (!resident || !baseline) continue;
    add(`decode gain of ${mechanism}`, percent(resident.decodeRate / baseline.decodeRate - 1));
  }
  if (mirror && unstaged) {
    const holds = mirror.slotBytes - unstaged.slotBytes >= 1.1 * format.GIB;
    add("host staging adds 1.1 GiB of slots or more", moreSlots(unstaged), holds);
    const rate = mirror.promptRate / unstaged.promptRate;
    add("and keeps 97% of the prompt rate or more", percent(rate), rate >= 0.97);
  }
  if (mirror && plain) add("slots that host staging adds to plain BF16", moreSlots(plain));
  return findings;
}

function duplexGain(timings: readonly ExchangeTiming[], linkMilliseconds: number): Finding {
  const [oneStream, duplex] = [false, true].map((on) =>
    mean(timings.find((timing) => timing.rotate && timing.duplex === on)!.milliseconds),
  );
  return {
    subject: "Duplex: a batch of exchanges 1.7 times as fast or more",
    measured: `${(oneStream / duplex).toFixed(2)}× (the link allows ${(oneStream / linkMilliseconds).toFixed(2)}×)`,
    holds: oneStream / duplex >= 1.7,
  };
}

export function findings(entries: readonly Entry[]): Finding[] {
  const runs = ofKind(entries, "arm");
  return [
    ...identity(runs),
    ...work(runs),
    ...ofKind(entries, "exchange").map(({ timings, linkMilliseconds }) =>
      duplexGain(timings, linkMilliseconds),
    ),
    ...budgetsOf(runs).flatMap((budget) => comparisons(entries, budget)),
    ...ofKind(entries, "kl").map(({ tokens, meanKl, top1 }) => ({
      subject: `Mean KL of the Q8_0 copy over ${tokens} tokens`,
      measured: `${meanKl?.toPrecision(2)} nats, the same top token at ${percent(top1)}`,
    })),
  ];
}

export function report(entries: readonly Entry[]): string[] {
  const runs = ofKind(entries, "arm");
  const legend = "Rates are tokens a second, forwards / backwards. Sizes are GiB.";
  const rows = findings(entries).map(({ subject, measured, holds }) => [
    subject,
    measured,
    holds === undefined ? "" : format.verdict(holds),
  ]);
  return [
    ...(runs.length > 0 ? [armTable(runs), legend] : []),
    ...ofKind(entries, "exchange").map(({ timings }) => formatExchangeTable(timings)),
    format.markdownTable(["Target", "Measured", "Holds"], rows, 3),
  ];
}
