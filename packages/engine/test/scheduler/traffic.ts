// Seeded random traffic: clients that talk, edit, repeat and cancel at once, through restarts with
// other budgets. It gives every finished request with its reply, to be compared with a fresh engine's.

import { setImmediate } from "node:timers/promises";
import type { Engine } from "../../src/api.ts";
import { uniform } from "../../src/sampling/random.ts";

export class Dice {
  #rolls = 0;

  constructor(private readonly seed: number) {}

  below(count: number): number {
    return Math.floor(uniform(this.seed, this.#rolls++, 0) * count);
  }

  oneOf<T>(...choices: T[]): T {
    return choices[this.below(choices.length)];
  }

  text(most: number): string {
    return Array.from({ length: 1 + this.below(most) }, () => "etaoin "[this.below(7)]).join("");
  }
}

export interface Traffic {
  seed: number;
  /** Each call is a restart. */
  open: (dice: Dice) => Promise<Engine>;
  starts: number;
  clients: number;
  /** Of each client, between two restarts. */
  turns: number;
  longestText: number;
  longestReply: number;
  /** Some messages start with one of these. */
  images?: readonly object[];
}

function nextMessages(
  dice: Dice,
  history,
  systems: string[],
  { longestText: longest, images }: Traffic,
) {
  const user = (text) => ({
    role: "user",
    content: [...(images && dice.below(2) ? [dice.oneOf(...images)] : []), { type: "text", text }],
  });
  const fresh = [{ role: "system", content: dice.oneOf(...systems) }, user(dice.text(longest))];
  if (history.length === 0) return fresh;
  const asked = history.slice(0, -1);
  const { text } = asked.at(-1).content.at(-1);
  const edited = user(text.slice(0, dice.below(text.length)) + dice.text(9));
  const followed = [...history, user(dice.text(longest / 2))];
  return dice.oneOf(followed, followed, followed, asked, [...asked.slice(0, -1), edited], fresh);
}

export async function runTraffic(traffic: Traffic) {
  const { seed, longestText, longestReply } = traffic;
  const dice = new Dice(seed);
  const opening = dice.text(longestText);
  const systems = [opening, opening + dice.text(longestText), dice.text(20)];
  const clients = Array.from({ length: traffic.clients }, (_, i) => ({
    dice: new Dice(1000 * seed + i + 1),
    history: [],
  }));
  const answered = [];

  async function takeTurn(engine: Engine, client) {
    const { dice } = client;
    for (let delay = dice.oneOf(0, 0, 5, 40); delay > 0; delay--) await setImmediate();
    const messages = nextMessages(dice, client.history, systems, traffic);
    const request = { messages, thinking: false, seed: 1, maxTokens: 1 + dice.below(longestReply) };
    if ((await engine.countTokens({ messages, thinking: false })) >= engine.contextLength) {
      return void (client.history = []);
    }
    const controller = new AbortController();
    let patience = dice.below(6) === 0 ? dice.below(6) : Infinity;
    const wane = () => patience-- <= 0 && controller.abort(new Error("cancelled"));
    const hooks = { signal: controller.signal, onToken: wane, onPromptProgress: wane };
    try {
      const reply = await (await engine.chat({ ...request, ...hooks })).reply();
      answered.push({ request, reply });
      client.history = [...messages, reply];
    } catch (error) {
      if (error !== controller.signal.reason) throw error;
    }
  }

  for (let start = 0; start < traffic.starts; start++) {
    await using engine = await traffic.open(dice);
    await Promise.all(
      clients.map(async (client) => {
        for (let turn = 0; turn < traffic.turns; turn++) await takeTurn(engine, client);
      }),
    );
  }
  return answered;
}

/** The requests whose replies are not what they get alone on `engine`, which must save nothing. */
export async function strayReplies(answered, engine: Engine) {
  const strays = [];
  for (const { request, reply } of answered) {
    for await (const _ of engine.logits([0])); // empties it
    const { tokens, usage } = await (await engine.chat(request)).reply();
    if (usage.cachedTokens > 0) throw new Error("the engine was not empty");
    if (tokens.join() !== reply.tokens.join()) strays.push({ request, reply, alone: tokens });
  }
  return strays;
}
