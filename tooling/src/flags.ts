// What the tools' command lines share.

import { InvalidArgumentError, type Command } from "commander";

export const atLeast = (least: number) => (text: string) => {
  if (/^\d+$/.test(text) && Number(text) >= least) return Number(text);
  throw new InvalidArgumentError(`Expected a whole number of at least ${least}.`);
};

/** A failure ends the process with one line, as a mistaken flag does. */
export async function runProgram(program: Command): Promise<void> {
  await program.parseAsync().catch((error: unknown) => {
    program.error(`error: ${error instanceof Error ? error.message : String(error)}`);
  });
}
