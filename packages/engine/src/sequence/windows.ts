// Decode windows: passes of 1 to 8 tokens, each kind and size recorded once and then replayed.

import type { Device, HostBuffer, Memory } from "@moraine/cuda-runtime";
import type { Backend } from "../backend/backend.ts";
import { allocatePinned } from "../backend/pinned.ts";
import { WindowRouting, type RoutingSetup } from "../experts/window-routing.ts";
import type { Description } from "../model/describe.ts";
import { checkLogits } from "../model/logits.ts";
import { absorb, forward, forwardDraft } from "../model/model.ts";
import { Arena, offsetBy, type Region } from "../ops/memory.ts";
import {
  BUCKET_DEPTH,
  BUCKETS,
  MAX_WINDOW,
  type Cost,
  type ExpertBank,
  type Program,
  type Recorder,
} from "../ops/operations.ts";
import { Ops, type Pass } from "../ops/ops.ts";
import type { Candidates } from "./contract.ts";
import { placed, type Machine } from "./machine.ts";
import { PassInputs, type Continuation } from "./pass-inputs.ts";

/** "absorb" only advances the state; "draft" runs the draft block on one token. */
export type WindowKind = "decode" | "absorb" | "draft";

const CANDIDATES = BUCKETS * BUCKET_DEPTH;

interface Recording {
  readonly recorder: Recorder;
  readonly banks: ExpertBank[];
  readonly logits?: Region;
}

export class Windows {
  /** While set, windows run a slower, timed program and add its costs here. */
  costs?: Cost[];
  private readonly inputs: PassInputs;
  private readonly routing: WindowRouting;
  private readonly programs = new Map<string, Recording & { program: Program }>();
  private outputs?: { candidates: HostBuffer; row: HostBuffer };
  private live?: { machine: Machine; scratch: Memory };
  private last?: { tokens: number; logits?: Region };

  constructor(
    private readonly description: Description,
    private readonly backend: Backend,
    cached: boolean,
  ) {
    this.inputs = new PassInputs(description.blueprint.tables);
    this.routing = new WindowRouting(description.blueprint, cached);
  }

  /** The scratch memory that the largest window needs. All windows share it. */
  scratchBytes(): number {
    const recordings = [this.record("decode", MAX_WINDOW)];
    if (this.description.model.draft) recordings.push(this.record("draft", 1));
    return Math.max(...recordings.map(({ recorder }) => recorder.scratch.bytes));
  }

  async pin(device: Device): Promise<void> {
    await this.inputs.pin(device, MAX_WINDOW);
    await this.routing.pin(device);
    const candidates = await allocatePinned(device, 8 * MAX_WINDOW * CANDIDATES);
    const row = await allocatePinned(device, 4 * this.description.model.head.rows);
    this.outputs = { candidates, row };
  }

  open(machine: Machine, scratch: Memory, routing: RoutingSetup): void {
    this.routing.open(routing);
    this.live = { machine, scratch };
  }

  async run(kind: WindowKind, next: Continuation): Promise<void> {
    const tokens = next.tokens.length;
    const { program, banks, logits } = this.program(kind, tokens);
    this.inputs.fill(next, kind === "draft" ? [this.description.model.embedding] : undefined);
    await this.routing.run(program, banks, tokens);
    this.last = { tokens, logits };
    this.costs?.push(...program.costs());
  }

  /** Of a token of the last window, until the next. Undefined for a tiny vocabulary. */
  candidates(token: number): Candidates | undefined {
    if (this.description.model.head.rows < CANDIDATES) return undefined;
    const { buffer, byteOffset } = this.outputs!.candidates.view();
    const at = byteOffset + 4 * token * CANDIDATES;
    const ids = new Int32Array(buffer, at, CANDIDATES);
    const logits = new Float32Array(buffer, at + 4 * this.last!.tokens * CANDIDATES, CANDIDATES);
    checkLogits(logits);
    let floor = -Infinity;
    for (let i = BUCKET_DEPTH - 1; i < CANDIDATES; i += BUCKET_DEPTH) {
      floor = Math.max(floor, logits[i]);
    }
    return { ids, logits, floor };
  }

  /** All logits of a token of the last window, valid until the next call. */
  async logits(token: number): Promise<Float32Array> {
    const [{ machine }, { row }] = [this.live!, this.outputs!];
    const { rows } = this.description.model.head;
    const source = this.last!.logits!.memory.slice(4 * token * rows, 4 * rows);
    machine.stream.copy(row.slice(0, source.bytes), source);
    await machine.stream.synchronize();
    const { buffer, byteOffset } = row.view();
    return checkLogits(new Float32Array(buffer, byteOffset, rows));
  }

  private program(kind: WindowKind, tokens: number): Recording & { program: Program } {
    const key = `${kind} ${tokens} ${this.costs ? "timed" : ""}`;
    let entry = this.programs.get(key);
    if (!entry) {
      const recording = this.record(kind, tokens);
      recording.recorder.scratch.bind(this.live!.scratch);
      entry = { ...recording, program: recording.recorder.finish() };
      this.programs.set(key, entry);
    }
    return entry;
  }

  private record(kind: WindowKind, tokens: number): Recording {
    const { model } = this.description;
    const recorder = this.backend.recordWindow(new Arena(), { timed: this.costs !== undefined });
    const banks: ExpertBank[] = [];
    const ops = new Ops(recorder, this.pass(recorder, tokens, banks));
    if (kind === "absorb") {
      absorb(ops, model);
      return { recorder, banks };
    }
    const x = kind === "draft" ? forwardDraft(ops, model.draft!) : forward(ops, model);
    recorder.milestone?.();
    const ids = recorder.output(8 * tokens * CANDIDATES, () => this.outputs!.candidates);
    const { logits, region } = ops.head(x, model.head);
    const best = offsetBy(ids, 4 * tokens * CANDIDATES);
    recorder.emit("Candidates", { logits, ids, best, tokens, vocabulary: logits.width });
    return { recorder, banks, logits: region };
  }

  private pass(recorder: Recorder, tokens: number, banks: ExpertBank[]): Pass {
    const pairs = this.live?.machine.pairs;
    return {
      tokens,
      stretches: [{ step: this.inputs.recordSteps(recorder, 1)(0), first: 0, tokens }],
      deferred: true,
      gathered: (table) => this.inputs.recordRows(recorder, table, tokens),
      routing: this.routing.record(recorder, banks),
      withPair({ index, down, up }, read) {
        const pair = pairs?.decode(index);
        if (pair) read(placed(down, pair.down), placed(up, pair.up));
        else read(down, up);
      },
    };
  }
}
