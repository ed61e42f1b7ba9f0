// Resident experts, rotation, duplex and host staging, each against its baseline in both orders.
// See tooling/README.md.

import { createHash } from "node:crypto";
import * as cli from "./harness/command.ts";
import { figure, gib, percent, whole } from "./harness/format.ts";
import { runFresh } from "./harness/fresh.ts";
import { progress, type Results } from "./harness/results.ts";
import { report, type ArmRun, type Entry } from "./mechanisms/report.ts";
import * as tasks from "./mechanisms/tasks.ts";

interface Flags extends cli.CommonFlags {
  budgets: number[];
  arms: string[];
  orders: string[];
  tokens: number;
  brief?: boolean;
  residentBudgetGib: number;
  klTokens: number;
  blockBytes?: number;
}

const module = tasks.TASKS;
const ARMS = Object.keys(tasks.ARMS) as tasks.Arm[];
const STEPS = ["exchange", "plain", ...ARMS, "kl"];
const ORDERS = ["forwards", "backwards"];
const MORE_PROMPTS = 2;

type Turn = Pick<ArmRun, "arm" | "budget" | "order">;

function turnsOf({ budgets, orders, arms }: Flags): Turn[] {
  const chosen = ARMS.filter((arm) => arms.includes(arm));
  return budgets.flatMap((budget) =>
    orders.flatMap((order) =>
      (order === "forwards" ? chosen : chosen.toReversed()).map((arm) => ({ arm, budget, order })),
    ),
  );
}

async function measureArm(model: string, flags: Flags, turn: Turn): Promise<ArmRun> {
  const { arm, budget, order } = turn;
  const inFull = !flags.brief || (budget === flags.budgets[0] && order === "forwards");
  const decodeTokens = Math.max(flags.decodeTokens, inFull ? flags.tokens : 0);
  const job = {
    model,
    options: {
      ...cli.loadOptions(flags),
      ...tasks.ARMS[arm],
      ...(arm === "budget" && { residentBudgetGib: flags.residentBudgetGib }),
      vramGib: budget,
    },
    request: { seed: 1, promptTokens: flags.promptTokens, decodeTokens },
    timedTokens: flags.decodeTokens,
    morePrompts: arm === "mirror" || arm === "no-hc-host" ? MORE_PROMPTS : 0,
    cancels: inFull,
  };
  let result!: tasks.ArmResult;
  const task = { module, run: tasks.runArm };
  const peaks = await runFresh(task, job, flags.limit, (sent) => (result = sent));
  return { kind: "arm", ...turn, ...result, ...peaks };
}

/** The digest covers the timed tokens, which every run has, so that lines can be compared. */
function describe(run: ArmRun, timedTokens: number): string {
  const digest = createHash("md5").update(run.tokens.slice(0, timedTokens).join()).digest("hex");
  return (
    `decode ${figure(run.decodeRate)}, ${percent(run.hitRate ?? 0)} hits, ` +
    `prompt ${whole(run.promptRate)}, RAM ${gib(run.ramBytes)}, VRAM ${gib(run.vramBytes)}, ` +
    `tokens ${digest.slice(0, 6)}`
  );
}

async function measure(model: string, flags: Flags, results: Results<Entry>): Promise<void> {
  const { budgets, limit, device, blockBytes, klTokens: tokens } = flags;
  const options = { ...cli.loadOptions(flags), vramGib: budgets[0] };
  const step = async (name: string, work: () => Promise<unknown>): Promise<void> => {
    if (flags.arms.includes(name)) await results.attempt(name, work);
  };

  await step("exchange", () =>
    runFresh(
      { module, run: tasks.timeExchanges },
      { device, blockBytes },
      limit,
      ({ timings, linkMilliseconds }) => {
        results.set("exchange", { kind: "exchange", timings, linkMilliseconds });
        progress(`exchange: ${timings.map((t) => t.milliseconds[0].toFixed(2)).join(", ")} ms`);
      },
    ),
  );
  await step("plain", () =>
    runFresh({ module, run: tasks.planPlain }, { model, options, budgets }, limit, (plan) => {
      results.set(`plain ${plan.budget} GiB`, { kind: "plain", ...plan });
      progress(`plain ${plan.budget} GiB: ${whole(plan.slots)} slots`);
    }),
  );
  for (const turn of turnsOf(flags)) {
    const name = `${turn.arm} ${turn.budget} GiB ${turn.order}`;
    await results.attempt(name, async () => {
      const run = await measureArm(model, flags, turn);
      results.set(name, run);
      progress(`${name}: ${describe(run, flags.decodeTokens)}`);
    });
  }
  await step("kl", () =>
    runFresh({ module, run: tasks.measureRounding }, { model, options, tokens }, limit, (kl) => {
      results.set("kl", { kind: "kl", tokens, ...kl });
      progress(`kl: ${kl.meanKl} nats`);
    }),
  );
}

const command = cli
  .benchCommand("mechanisms")
  .option("--budgets <list>", "GiB of VRAM", (text) => text.split(",").map(cli.positive), [12, 24])
  .option("--arms <list>", "what to measure", cli.someOf(STEPS), STEPS)
  .option("--orders <list>", "in which to run the arms", cli.someOf(ORDERS), ORDERS)
  .option("--tokens <n>", "to generate and compare", cli.count, 1024)
  .option("--brief", "after the first budget's forward order, generate only the timed tokens")
  .option("--resident-budget-gib <n>", "of the budget arm", cli.positive, 8)
  .option("--kl-tokens <n>", "whose logits are compared", cli.count, 256)
  .option("--block-bytes <n>", "of an expert in the batch of exchanges", cli.count);

cli.runIfMain(import.meta.url, { command, measure, report });
