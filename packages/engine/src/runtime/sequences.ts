// A loaded model's sequences, and what they share: the passes, and the rule that chooses among them.

import type { Description } from "../model/describe.ts";
import { MAX_WINDOW } from "../ops/native.gen.ts";
import type { Runtime } from "./contract.ts";
import { LiveSequence, type PassKind, type SequenceParts } from "./live-sequence.ts";

/** Up to this many tokens are read in decode windows. */
const LONGEST_READ_IN_WINDOWS = 3 * MAX_WINDOW;

type Face = Pick<
  Runtime,
  "sequences" | "sequence" | "stateFormat" | "roundingOf" | "decode" | "trim" | "idle"
>;

export class Sequences {
  readonly all: readonly LiveSequence[];
  readonly face: Face;

  constructor(given: Omit<SequenceParts, "passFor">, count: number) {
    const { description, machine, prefill, memory } = given;
    const fastest = (tokens: number): PassKind =>
      tokens <= LONGEST_READ_IN_WINDOWS ? "windows" : prefill.isShort(tokens) ? "short" : "long";
    // On the CPU all passes give the same bits. On a GPU each kind rounds in its own way, so there
    // the whole prompt's length chooses: what was cached must not change a result.
    const isExact = machine.device.kind === "host";
    const parts: SequenceParts = {
      ...given,
      passFor: (tokens, promptLength) => fastest(isExact ? tokens : promptLength),
    };
    this.all = Array.from({ length: count }, () => new LiveSequence(parts));
    this.face = {
      sequences: this.all,
      sequence: this.all[0],
      stateFormat: memory,
      roundingOf: (length) => (isExact ? "any" : roundingOn(description, fastest(length))),
      decode(given) {
        const rows = given as readonly { sequence: LiveSequence; last: number }[];
        return rows.length > 1
          ? LiveSequence.decodeTogether(rows)
          : rows[0].sequence.decode(rows[0].last);
      },
      trim: (positions) => machine.room.trimKeys(positions),
      idle: () => machine.supply.idle(),
    };
  }
}

/** Short and long prompts differ only in their routed experts. */
function roundingOn({ blueprint }: Description, pass: PassKind): string {
  return pass === "short" && blueprint.banks.length === 0 ? "long" : pass;
}
