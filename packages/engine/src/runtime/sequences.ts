// A loaded model's sequences, and the methods of `Runtime` that work on them.

import type { Runtime } from "./contract.ts";
import { LiveSequence, type OwnReading, type SequenceParts } from "./live-sequence.ts";

export type Sequences = Pick<
  Runtime,
  | "sequences"
  | "sequence"
  | "stateFormat"
  | "decodesAsItReads"
  | "decode"
  | "sharedTokens"
  | "readTogether"
  | "trim"
  | "idle"
>;

export function openSequences(
  given: Omit<SequenceParts, "decodesAsItReads">,
  count: number,
): Sequences {
  const { machine, memory, prefill } = given;
  const decodesAsItReads = machine.device.kind === "host";
  const parts = { ...given, decodesAsItReads };
  const sequences = Array.from({ length: count }, () => new LiveSequence(parts));
  return {
    sequences,
    sequence: sequences[0],
    stateFormat: memory,
    decodesAsItReads,
    decode(all) {
      const rows = all as readonly { sequence: LiveSequence; last: number }[];
      return rows.length > 1
        ? LiveSequence.decodeTogether(rows)
        : rows[0].sequence.decode(rows[0].last);
    },
    sharedTokens: () => (decodesAsItReads ? 0 : prefill.sharedTokens()),
    readTogether: (readings) => LiveSequence.readTogether(readings as readonly OwnReading[]),
    trim: (positions) => machine.room.trimKeys(positions),
    idle: () => machine.supply.idle(),
  };
}
