// Every pass of a model, recorded for a backend without a device. The memory plan adds up these
// recordings, and the runtime runs the same ones.

import { blockFormat, rowBytes } from "@moraine/gguf";
import {
  decodeLayout,
  type Pair,
  placementBytes,
  type PlacementMode,
  type Sweep,
} from "@moraine/hyper-connection";
import {
  type Backend,
  Control,
  type PrefillRecorder,
  type WindowRecorder,
} from "../backend/backend.ts";
import { cpuBackend } from "../backend/cpu.ts";
import { CudaBackend } from "../backend/cuda/backend.ts";
import type { Card } from "../backend/cuda/card.ts";
import type { Description } from "../model/describe.ts";
import { absorb, forward, forwardDraft } from "../model/model.ts";
import { Arena, type HostRegion, later, type Region } from "../ops/memory.ts";
import { BUCKET_DEPTH, BUCKETS, MAX_USED, MAX_WINDOW } from "../ops/native.gen.ts";
import type { ExpertBank, HyperConnection, Matrix } from "../ops/operations.ts";
import { clipRows, type GivenRows, Ops, type Pass, type Stretch } from "../ops/ops.ts";
import { atOnce } from "../pace.ts";
import { sum } from "../sizes.ts";
import { WindowTables } from "../supply/window-tables.ts";
import { EncoderPasses } from "./encoder-passes.ts";
import { PassInputs } from "./inputs.ts";

/** The most tokens of one prefill pass. Other requests wait for it. */
export const LONGEST_PASS = { cuda: 32_768, cpu: 256 };
export const CANDIDATES = BUCKETS * BUCKET_DEPTH;
/** For each token of a window: the candidates' ids, their logits, and the buckets' sums. */
export const CANDIDATE_WORDS = 2 * CANDIDATES + BUCKETS;

/**
 * "shared" has one token of each of several sequences. "absorb" only advances the state, and
 * "draft" runs the draft block on one token.
 */
export type WindowKind = "decode" | "shared" | "absorb" | "draft";

export interface WindowRecording {
  readonly recorder: WindowRecorder;
  readonly banks: readonly ExpertBank[];
  readonly logits?: Region;
}

/** So many tokens into a prefill pass, a sequence ends or its recurrent state is saved. */
export interface Cut {
  readonly tokens: number;
  readonly save?: Stretch["save"];
}

export interface PrefillPass {
  /** The tokens of each. With logits there is only one. */
  readonly chunks: readonly number[];
  /** In order. */
  readonly cuts?: readonly Cut[];
  /** The embeddings of pictures' tokens. */
  readonly given?: readonly GivenRows[];
  readonly withLogits?: boolean;
}

export interface PrefillRecording {
  readonly recorder: PrefillRecorder;
  readonly logits?: Region;
  /** The tokens at which its stretches start. */
  readonly starts: readonly number[];
  /** The recording is whole once this has been run to its end. */
  readonly work: Iterable<void>;
  /** Set this before it runs, if the hyper-connections are placed. */
  sweep?: Sweep;
}

export interface PassesSetup {
  /** Absent for the CPU. */
  readonly card?: Card;
  readonly pairs?: PlacementMode;
  readonly cached: boolean;
}

export class Passes {
  readonly control = new Control();
  readonly backend: Backend;
  readonly inputs: PassInputs;
  readonly tables: WindowTables;
  readonly candidates: HostRegion;
  /** One token's logits. */
  readonly row: HostRegion;
  /** The hyper-connections' device memory. */
  readonly pairMemory = new Arena();
  readonly longestPass: number;
  readonly pictures?: EncoderPasses;
  /** For each kind, by its number of tokens less one. */
  readonly windows: Readonly<Record<WindowKind, readonly (WindowRecording | undefined)[]>>;
  private readonly decodePairs?: readonly (readonly [down: Matrix, up: Matrix])[];

  constructor(
    readonly description: Description,
    readonly setup: PassesSetup,
  ) {
    const { model, blueprint, encoder } = description;
    const { control } = this;
    const { card, pairs, cached } = setup;
    this.backend = card
      ? new CudaBackend(card, blueprint.banks, model.head.columns, control)
      : cpuBackend;
    this.pictures = encoder && new EncoderPasses(encoder, this.backend, card !== undefined);
    this.longestPass = Math.min(LONGEST_PASS[card ? "cuda" : "cpu"], blueprint.contextLength);
    this.inputs = new PassInputs(blueprint, control, Math.max(this.longestPass, MAX_WINDOW));
    this.tables = new WindowTables(blueprint, control, cached);
    this.candidates = control.host.reserve(4 * MAX_WINDOW * CANDIDATE_WORDS);
    this.row = control.host.reserve(4 * model.head.rows);
    this.decodePairs = pairs && this.placePairs(pairs);

    const sizes = (kind: WindowKind, least: number, most: number) =>
      Array.from({ length: most }, (_, i) =>
        i + 1 < least ? undefined : this.recordWindow(kind, i + 1),
      );
    this.windows = {
      decode: sizes("decode", 1, MAX_WINDOW),
      shared: sizes("shared", 2, MAX_WINDOW),
      absorb: sizes("absorb", 1, MAX_WINDOW),
      draft: sizes("draft", 1, model.draft ? 1 : 0),
    };
  }

  get allWindows(): WindowRecording[] {
    return Object.values(this.windows).flatMap((sizes) => sizes.flatMap((one) => one ?? []));
  }

  /** All windows share their scratch memory. */
  get windowBytes(): number {
    return Math.max(...this.allWindows.map(({ recorder }) => recorder.scratch.bytes));
  }

  /** The scratch memory of a prefill pass. */
  prefillBytes(chunks: readonly number[], withLogits = false): number {
    const { recorder, work } = this.recordPrefill({ chunks, withLogits });
    atOnce(work);
    return recorder.scratch.bytes;
  }

  recordPrefill({ chunks, cuts = [], given = [], withLogits }: PrefillPass): PrefillRecording {
    const { model } = this.description;
    const recorder = this.backend.recordPrefill(chunks);
    const placesAt = this.inputs.recordPlaces(recorder, sum(chunks));
    const [routes, shares] = [0, 1].map(() => recorder.scratch.reserve(4 * chunks[0] * MAX_USED));
    // The CPU reads each expert wherever it is; CUDA's recorder has them brought.
    const cache = recorder.request ? null : this.tables.viewAt(this.tables.deviceTable);
    const starts: number[] = [];
    const recording: { -readonly [Key in keyof PrefillRecording]: PrefillRecording[Key] } = {
      recorder,
      starts,
      work: [],
    };
    const held: Pair[] = [];

    const opsOfEach = chunks.map((tokens, i) => {
      const offset = sum(chunks.slice(0, i));
      const own = cuts.filter((cut) => offset < cut.tokens && cut.tokens <= offset + tokens);
      if (own.at(-1)?.tokens !== offset + tokens) own.push({ tokens: offset + tokens });
      const stretches = own.map(({ tokens: end, save }, j) => {
        const start = own[j - 1]?.tokens ?? offset;
        starts.push(start);
        return { places: placesAt(start), first: start - offset, tokens: end - start, save };
      });
      const withPair: Pass["withPair"] = ({ index, down, up }, read) => {
        if (!this.setup.pairs) return read(down, up);
        if (i === 0) recorder.call(() => void (held[index] = recording.sweep!.acquire(index)));
        read(
          { ...down, data: later(() => held[index].down.memory.address) },
          { ...up, data: later(() => held[index].up.memory.address) },
        );
        if (i === chunks.length - 1) recorder.call(() => recording.sweep!.release(index));
      };
      return new Ops(recorder, {
        tokens,
        stretches,
        deferred: false,
        gathered: (table) => this.inputs.recordRows(recorder, table, offset, tokens),
        given: (table) => (table === model.embedding ? clipRows(given, offset, tokens) : []),
        routing: () => ({ cache, routes, shares }),
        withPair,
      });
    });
    const [ops] = opsOfEach;
    if (withLogits) recording.logits = ops.head(forward(ops, model), model.head).region;
    else recording.work = absorb(opsOfEach, model);
    return recording;
  }

  private recordWindow(kind: WindowKind, tokens: number): WindowRecording {
    const { model } = this.description;
    const sequences = kind === "shared" ? tokens : 1;
    const recorder = this.backend.recordWindow(sequences);
    const placesAt = this.inputs.recordPlaces(recorder, tokens);
    const calls = this.backend.mixesSequences ? 1 : sequences;
    const banks: ExpertBank[] = [];
    const ops = new Ops(recorder, {
      tokens,
      stretches: Array.from({ length: calls }, (_, i) => ({
        places: placesAt(i),
        first: i,
        tokens: tokens / calls,
      })),
      deferred: true,
      gathered: (table) => this.inputs.recordRows(recorder, table, 0, tokens),
      routing: this.tables.record(recorder, banks),
      withPair: ({ index, down, up }, read) => read(...(this.decodePairs?.[index] ?? [down, up])),
    });
    if (kind === "absorb") {
      atOnce(absorb([ops], model));
      return { recorder, banks };
    }
    const x = kind === "draft" ? forwardDraft(ops, model.draft!) : forward(ops, model);
    recorder.milestone();
    const found = recorder.output(this.candidates.part(0, 4 * tokens * CANDIDATE_WORDS));
    const [ids, best, sums] = [0, 1, 2].map((i) => found.part(4 * i * tokens * CANDIDATES, 0));
    const { logits, region } = ops.head(x, model.head);
    recorder.emit("Candidates", { logits, ids, best, sums, tokens, vocabulary: logits.width });
    return { recorder, banks, logits: region };
  }

  /** The matrices that decoding reads. */
  private placePairs(mode: PlacementMode): [Matrix, Matrix][] {
    const { connections } = this.description.blueprint;
    const memory = this.pairMemory.reserve(placementBytes(connections, mode).device);
    const placed = (
      connection: HyperConnection,
      side: "down" | "up",
      layout: ReturnType<typeof decodeLayout>[0],
    ): Matrix => {
      const { type, offset } = layout[side];
      const format = {
        type,
        format: blockFormat(type).id,
        rowBytes: rowBytes(type, connection[side].columns),
      };
      return { ...connection[side], ...format, data: memory.part(offset, 0) };
    };
    return decodeLayout(connections, mode).map((layout, i) => [
      placed(connections[i], "down", layout),
      placed(connections[i], "up", layout),
    ]);
  }
}
