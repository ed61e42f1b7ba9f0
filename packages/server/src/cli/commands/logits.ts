// `moraine logits`: the logits of every position, for comparison with another engine.

import { EngineError } from "@moraine/engine";
import type { Command } from "commander";
import { isGguf, readText, writeWhole } from "../files.ts";
import { integer } from "../flags.ts";
import { load, modelCommand } from "../loading.ts";
import type { Terminal } from "../terminal.ts";

interface LogitsFlags {
  tokens: string;
  out: string;
  batch?: number;
}

export function logitsCommand(terminal: Terminal): Command {
  return modelCommand("logits", "write every position's logits as little-endian F32")
    .requiredOption("--tokens <list>", "token ids such as 1,2,3, or @FILE")
    .requiredOption("--out <file>", "where to write them")
    .option("--batch <n>", "tokens in each pass (default: 512)", integer(1))
    .action(async (model: string | undefined, flags: LogitsFlags) => {
      const tokens = await readTokens(terminal, flags.tokens);
      if (await isGguf(flags.out)) {
        throw new EngineError("invalid-input", `${flags.out} is a model; choose another --out`);
      }
      using interruption = terminal.interruption();
      const { signal } = interruption;

      // The load waits for the first row to be wanted, which is once the file is known to open.
      async function* rows(): AsyncGenerator<Uint8Array, void> {
        await using engine = await load(terminal, model, flags, { signal, promptCacheGib: 0 });
        const progress = terminal.progress("Computing");
        let done = 0;
        for await (const row of engine.logits(tokens, { batch: flags.batch, signal })) {
          progress(++done, tokens.length);
          yield new Uint8Array(row.buffer, row.byteOffset, row.byteLength);
        }
      }
      await writeWhole(flags.out, rows());
    });
}

/** Commas or whitespace separate them, and a JSON list will do too. */
async function readTokens(terminal: Terminal, given: string): Promise<number[]> {
  const text = given.startsWith("@") ? await readText(terminal, given.slice(1)) : given;
  const words = text.split(/[\s,[\]]+/).filter(Boolean);
  const bad = words.find((word) => !/^\d+$/.test(word));
  if (bad === undefined && words.length > 0) return words.map(Number);
  const problem =
    bad === undefined ? "the list is empty" : `"${bad.slice(0, 40)}" is not a token id`;
  throw new EngineError("invalid-input", `--tokens: ${problem}`);
}
