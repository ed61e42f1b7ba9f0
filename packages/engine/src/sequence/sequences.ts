// A loaded model's sequences, and what they share: the passes, and the rule that chooses among them.

import type { Description } from "../model/describe.ts";
import { MAX_WINDOW } from "../ops/operations.ts";
import type { Runtime } from "./contract.ts";
import { LiveSequence, type PassKind, type SequenceParts } from "./live-sequence.ts";
import { SequenceMemory } from "./sequence-memory.ts";

/** Up to this many tokens are read in decode windows. */
const LONGEST_READ_IN_WINDOWS = 3 * MAX_WINDOW;

type Face = Pick<Runtime, "sequences" | "sequence" | "stateFormat" | "roundingOf" | "decode">;

export class Sequences {
  readonly all: readonly LiveSequence[];
  readonly face: Face;

  constructor(given: Omit<SequenceParts, "memory" | "passFor">) {
    const { description, machine, prefill } = given;
    const memory = new SequenceMemory(machine, description.blueprint);
    const fastest = (tokens: number): PassKind =>
      tokens <= LONGEST_READ_IN_WINDOWS ? "windows" : prefill.isShort(tokens) ? "short" : "long";
    // On the CPU all passes give the same bits. On a GPU each kind rounds in its own way, so there
    // the whole prompt's length chooses: what was cached must not change a result.
    const isExact = machine.device.kind === "host";
    const parts: SequenceParts = {
      ...given,
      memory,
      passFor: (tokens, promptLength) => fastest(isExact ? tokens : promptLength),
    };
    this.all = [new LiveSequence(parts)];
    this.face = {
      sequences: this.all,
      sequence: this.all[0],
      stateFormat: memory,
      roundingOf: (length) => (isExact ? "any" : roundingOn(description, fastest(length))),
      decode: ([{ sequence, last }]) => (sequence as LiveSequence).decode(last),
    };
  }
}

/** Short and long prompts differ only in their routed experts. */
function roundingOn({ blueprint }: Description, pass: PassKind): string {
  return pass === "short" && blueprint.banks.length === 0 ? "long" : pass;
}
