// Runs decode windows: passes of 1 to 8 tokens, each kind and size recorded once and then replayed.

import type { Cost, WindowProgram } from "../backend/backend.ts";
import { checkLogits } from "../model/logits.ts";
import { float32s, int32s, type Region } from "../ops/memory.ts";
import { BUCKET_DEPTH, BUCKETS } from "../ops/native.gen.ts";
import type { Continuation } from "../passes/inputs.ts";
import { CANDIDATES, type WindowKind, type WindowRecording } from "../passes/passes.ts";
import { sum } from "../sizes.ts";
import type { Candidates } from "./contract.ts";
import type { Machine } from "./machine.ts";

export class Windows {
  /** While set, windows run a slower, timed program and add its costs here. */
  costs?: Cost[];
  private readonly timed = new Map<WindowRecording, WindowProgram>();
  private last: { tokens: number; logits?: Region } = { tokens: 0 };

  constructor(
    private readonly machine: Machine,
    private readonly programs: ReadonlyMap<WindowRecording, WindowProgram>,
  ) {}

  async run(kind: WindowKind, sequences: readonly Continuation[]): Promise<void> {
    const { machine } = this;
    const { inputs, windows, description } = machine.passes;
    const tokens = sum(sequences.map((sequence) => sequence.tokens.length));
    const recording = windows[kind][tokens - 1]!;
    const program = this.programOf(recording);
    // A window keeps its own updates apart, so it can run twice if those pending go in only once.
    const prepareAgain = () => inputs.writePlaces(sequences.map((one) => ({ ...one, pending: 0 })));
    await machine.withFiles(async () => {
      inputs.writePlaces(sequences);
      await inputs.gather(
        machine,
        sequences,
        kind === "draft" ? [description.model.embedding] : undefined,
      );
      await machine.supply.window({ program, banks: recording.banks, tokens, prepareAgain });
    });
    this.last = { tokens, logits: recording.logits };
    this.costs?.push(...program.costs());
  }

  /** Runs the draft block on a token that stands `ahead` places past the next position. */
  runDraft(next: Continuation, token: number, ahead: number): Promise<void> {
    const position = next.position + ahead;
    return this.run("draft", [{ ...next, tokens: [token], position, pending: 0 }]);
  }

  /** Of a token of the last window, until the next. Undefined for a tiny vocabulary. */
  candidates(token: number): Candidates | undefined {
    const { candidates, description } = this.machine.passes;
    if (description.model.head.rows < CANDIDATES) return undefined;
    const [all, floats] = [this.last.tokens * CANDIDATES, float32s(candidates)];
    const own = [token * CANDIDATES, (token + 1) * CANDIDATES] as const;
    const logits = checkLogits(floats.subarray(all).subarray(...own));
    let floor = -Infinity;
    for (let i = BUCKET_DEPTH - 1; i < CANDIDATES; i += BUCKET_DEPTH) {
      floor = Math.max(floor, logits[i]);
    }
    return {
      ids: int32s(candidates).subarray(...own),
      logits,
      floor,
      get normaliser() {
        const sums = floats.subarray(2 * all + token * BUCKETS).subarray(0, BUCKETS);
        const top = Math.max(...logits);
        const scaled = (total: number, one: number, bucket: number) =>
          total + one * Math.exp(logits[bucket * BUCKET_DEPTH] - top);
        return top + Math.log(sums.reduce(scaled, 0));
      },
    };
  }

  /** All logits of a token of the last window, valid until the next call. */
  async logits(token: number): Promise<Float32Array> {
    const { stream, passes } = this.machine;
    const { row } = passes;
    stream.copy(row.memory, this.last.logits!.memory.slice(token * row.bytes, row.bytes));
    await stream.synchronize();
    return checkLogits(float32s(row));
  }

  private programOf(recording: WindowRecording): WindowProgram {
    if (!this.costs) return this.programs.get(recording)!;
    const program =
      this.timed.get(recording) ?? recording.recorder.finish(this.machine, { timed: true });
    this.timed.set(recording, program);
    return program;
  }
}
