import { beforeAll, expect, test } from "vitest";
import { GIB } from "../../src/bench/harness/format.ts";
import { loadForTiming } from "../../src/bench/harness/workload.ts";
import { findings, type ArmRun } from "../../src/bench/mechanisms/report.ts";
import { ARMS, measureRounding, timeArm, type Arm } from "../../src/bench/mechanisms/tasks.ts";
import { bench, ON_CPU, useFolder } from "./fixture.ts";

const { model } = useFolder();
const CPU = { device: "cpu", cacheSlots: 24, threads: 1, context: 512 } as const;
const runs = {} as Record<Arm, ArmRun>;

beforeAll(async () => {
  for (const arm of Object.keys(ARMS) as Arm[]) {
    const options = { ...CPU, ...ARMS[arm], ...(arm === "budget" && { residentBudgetGib: 2e-4 }) };
    const request = { seed: 1, promptTokens: 40, decodeTokens: 24 };
    const job = { request, timedTokens: 8, morePrompts: 0, cancels: arm === "resident" };
    await using engine = await loadForTiming(model, options);
    const turn = { arm, budget: 12, order: "forwards", ramBytes: 0, vramBytes: 0 };
    runs[arm] = { kind: "arm", ...turn, ...(await timeArm(engine, job)) };
  }
});

const holds = (entries: ArmRun[], subject: string) =>
  findings(entries).find((finding) => finding.subject.includes(subject))?.holds;

test.for([
  "The same 24 token ids",
  "after a cancelled request",
  "runs in its mode",
  "no host bytes copied",
  "equal bytes evicted",
  "reads the file",
  "Bytes are staged",
])("on a tiny model: %s", (subject) => {
  expect(holds(Object.values(runs), subject)).toBe(true);
});

test("one other token, or an arm that did not do its work, is a miss", () => {
  const tokens = runs.resident.tokens.with(23, -1);
  expect(holds([runs.mirror, { ...runs.resident, tokens }], "token ids")).toBe(false);
  expect(holds([{ ...runs.resident, tokensAfterCancelling: tokens }], "cancelled")).toBe(false);
  expect(holds([{ ...runs.neither, arm: "resident" }], "no host bytes")).toBe(false);
  expect(holds([{ ...runs.resident, arm: "mirror" }], "its mode")).toBe(false);
  expect(holds([{ ...runs.resident, arm: "budget" }], "reads the file")).toBe(false);
});

test("targets are judged on the mean of both orders", () => {
  const mirror = { ...runs.mirror, decodeRate: 100, ramBytes: 30 * GIB };
  const resident = (decodeRate: number, ramGib: number): ArmRun[] => [
    { ...runs.resident, decodeRate: 90, ramBytes: 20 * GIB, slotBytes: 10 * GIB },
    { ...runs.resident, decodeRate, ramBytes: ramGib * GIB, order: "backwards" },
  ];
  for (const subject of ["95% of mirror", "saves RAM"]) {
    expect(holds([mirror, ...resident(101, 22.9)], subject)).toBe(true);
    expect(holds([mirror, ...resident(99, 23.1)], subject)).toBe(false);
  }
});

test("the Q8_0 copy moves the logits a little", async () => {
  const { value } = await measureRounding({ model, options: CPU, tokens: 8 }).next();
  expect(value?.meanKl).toBeGreaterThan(0);
  expect(value?.meanKl).toBeLessThan(0.1);
});

test("the command goes on after a step that fails", () => {
  const flags = `--arms exchange,mirror --budgets 12 --orders backwards --brief --block-bytes ${1e15}`;
  const { status, stdout } = bench("mechanisms", model, `${ON_CPU} --context 512 ${flags}`);
  expect(stdout).toContain("FAILED: exchange");
  expect(stdout).toContain("| 12 GiB | mirror | 24 |");
  expect(status).toBe(1);
});
