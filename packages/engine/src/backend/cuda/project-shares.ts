// How one matrix of a window's projection is dealt out to blocks, and what that costs. Times are
// estimates in a multiprocessor's cycles. What fixes the order of a sum, `lanes` or `parts`, never
// depends on the tokens or on the launch's other matrices.

import { rowBytes } from "@moraine/gguf";
import { alignUp } from "../../ops/memory.ts";
import { MAX_TEAM_WARPS, type Structs, TEAM_SUM_FLOATS, TILE_ZEROS } from "../../ops/native.gen.ts";
import type { Matrix } from "../../ops/operations.ts";
import type { Card } from "./card.ts";
import { isPacked, tileBytesOf, tileGrid } from "./packing.ts";
import { inputBytes, isFloat, lanesFor, loadedBytes, SHARED_BYTES } from "./tiling.ts";

export const WARPS = 16;
const FEW_WARPS = 12;
/** Shared memory that is left free for the kernels before and after, which overlap with this one. */
const NEIGHBOUR_BYTES = 40 * 1024;
/** About how many bytes of weights a multiprocessor can load while the previous kernel runs. */
const EARLY_BYTES = 64 * 1024;
/** The same in tiles of a packed matrix, for one warp. */
const EARLY_TILES = 3;
/** What a multiprocessor can take in. */
const BYTES_PER_CYCLE = 36;

type Tiling = Omit<Structs["RowTiling"], "firstBlock" | "blocks" | "tokens">;

export interface Share {
  /** Of a block. */
  readonly tokens: number;
  /** More blocks than this would have nothing to do. */
  readonly mostBlocks: number;
  /** The shared memory without which fewer tokens would be faster. */
  readonly leastBytes: number;
  /** Of the slowest of so many blocks. */
  time(blocks: number): number;
  tiling(blocks: number): Tiling & { sharedBytes: number };
}

function storedShare(matrix: Matrix, tokens: number, card: Card): Share {
  const ownBytes = rowBytes(matrix.type, matrix.columns);
  // Two rows to a warp share their inputs, but a short matrix needs all the warps it can get. The
  // rows of a panel do not touch, so a warp loads one at a time.
  const isPanel = ownBytes < matrix.rowBytes;
  const lanes = isPanel ? 32 : lanesFor(matrix, 5, matrix.rows > 1024 ? 16 : 32);
  const rows = 32 / lanes;
  const [count, passBytes] = [Math.ceil(matrix.rows / rows), rows * ownBytes];
  const [bytes, input] = [loadedBytes(passBytes), inputBytes(matrix, tokens)];
  const arithmetic = (isFloat(matrix) ? tokens : 1 + tokens) / 40;
  const passTime = passBytes / BYTES_PER_CYCLE + rows * matrix.columns * arithmetic;
  return {
    tokens,
    mostBlocks: count,
    leastBytes: input + tokens * bytes,
    // A last round with few warps is bound by latency, so it costs more than its work.
    time(blocks) {
      const passes = Math.ceil(count / blocks);
      const last = passes > WARPS ? passes % WARPS : 0;
      return passTime * (passes + (last > 0 ? Math.max(0, FEW_WARPS - last) : 0));
    },
    tiling(blocks) {
      const room = Math.max(SHARED_BYTES, card.sharedBytesPerBlock - NEIGHBOUR_BYTES);
      const [places, passes] = [Math.floor((room - input) / bytes), Math.ceil(count / blocks)];
      const warps = Math.min(WARPS, passes, places);
      const depth = passes > warps && places >= 2 * warps ? 2 : 1;
      const [early, sharedBytes] = [Math.ceil(EARLY_BYTES / bytes), input + depth * warps * bytes];
      return { lanes, warps, depth, early, passBytes, teams: 0, parts: 0, sharedBytes };
    },
  };
}

/** As many as share a strip about evenly; but fewer where there are strips enough for all warps. */
function warpsToStrip(matrix: Matrix, card: Card): number {
  const { strips, tiles } = tileGrid(matrix);
  const enough = Math.floor((4 * WARPS * card.multiprocessors) / strips);
  let parts = Math.max(1, Math.min(MAX_TEAM_WARPS, tiles, enough));
  while (alignUp(tiles, parts) > 1.15 * tiles) parts--;
  return parts;
}

/** `built` is the kernel's number of tokens. */
function packedShare(matrix: Matrix, tokens: number, built: number, card: Card): Share {
  const [{ columns }, { strips, tiles }] = [matrix, tileGrid(matrix)];
  const [parts, passBytes] = [warpsToStrip(matrix, card), tileBytesOf(matrix)];
  // A TileInput and the TeamSums.
  const input =
    TILE_ZEROS + tokens * (columns + 16) + Math.ceil(tokens / 2) * (0.75 * columns + 32);
  const bytesFor = (teams: number): number =>
    alignUp(teams * parts * passBytes, 128) + input + 8 * built * TEAM_SUM_FLOATS;
  const stripTime = tiles * (passBytes / BYTES_PER_CYCLE / 2 + 40 + 10 * built);
  return {
    tokens,
    mostBlocks: strips,
    leastBytes: bytesFor(Math.ceil(WARPS / 2 / parts)),
    time: (blocks) => stripTime * Math.ceil(strips / blocks),
    tiling(blocks) {
      let teams = Math.min(Math.floor(WARPS / parts), Math.ceil(strips / blocks));
      while (teams > 1 && bytesFor(teams) > SHARED_BYTES) teams--;
      const sharedBytes = bytesFor(teams);
      return {
        teams,
        parts,
        early: EARLY_TILES,
        passBytes,
        lanes: 0,
        warps: 0,
        depth: 0,
        sharedBytes,
      };
    },
  };
}

/** The number of tokens in the name of the kernel that takes tiles of so many. */
export const builtFor = (tile: 1 | 2 | 4 | 8): 2 | 4 | 8 => (tile === 1 ? 2 : tile);

/** For a launch whose blocks take up to `tile` of its `tokens`. */
export function shareOf(matrix: Matrix, tokens: number, tile: 1 | 2 | 4 | 8, card: Card): Share {
  if (isPacked(matrix)) return packedShare(matrix, Math.min(tokens, tile), builtFor(tile), card);
  return storedShare(matrix, tile < 4 ? 1 : 4, card);
}
