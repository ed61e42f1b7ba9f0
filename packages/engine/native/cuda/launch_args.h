// What CUDA kernels take beyond an operation's own arguments: scratch memory and tiling.
// Sixteen-bit floats appear as uint16_t, since the host compiler reads this file too.
#pragma once

#include "../common/experts.h"
#include "../common/pictures.h"
#include "packing.h"

namespace moraine {

struct CopyArgs {
  const uint8_t* source;
  uint8_t* target;
  int32_t bytes;
};
REFLECT(CopyArgs, source, target, bytes);

struct StampArgs {
  uint64_t* nanoseconds;
};
REFLECT(StampArgs, nanoseconds);

/** Rewrites a matrix, or rows of activations, in another format. */
struct ConvertArgs {
  Matrix matrix;
  uint8_t* out;
};
REFLECT(ConvertArgs, matrix, out);

/**
 * Rows of floats, and perhaps a copy that their writer has rounded for block formats, so that the
 * reader's blocks need not each do that. A row of the copy has its codes, then each run's RunScale.
 * Floats that nobody reads may be left out.
 */
struct Activations {
  float* values;
  uint8_t* rounded;
  int32_t width;
};
REFLECT(Activations, values, rounded, width);

struct NormLaunch {
  NormArgs op;
  Activations out;
};
REFLECT(NormLaunch, op, out);

/** Of the block that chooses a token's blocks in indexer.cu. */
constexpr int kChooseThreads = 1024;

// Decode windows

/** How a matrix is dealt out. Each `tokens` tokens have `blocks` blocks. */
struct RowTiling {
  int32_t first_block;
  int32_t blocks;
  int32_t tokens;
  /** A tile; or a warp's rows, or of a single row those columns that the launch multiplies. */
  int32_t pass_bytes;
  /** How many tiles a warp asks for, or passes a block, before the previous kernel has ended. */
  int32_t early;

  // For a packed matrix
  int32_t teams;
  int32_t parts;  // warps to a team; 0 if the matrix is not packed

  // For any other
  uint32_t lanes;  // to a row
  int32_t warps;
  int32_t depth;  // how many passes a warp has room for: one or two
};
REFLECT(RowTiling, first_block, blocks, tokens, pass_bytes, early, teams, parts, lanes, warps,
        depth);

constexpr int kMaxTeamWarps = 8;
/** The bytes of zeros before the inputs of tile_product.cuh. */
constexpr int kTileZeros = 384;
/** What a block of project_tiles.cuh needs for one token's sums of a round. */
constexpr int kTeamSumFloats = 16 * kStripRows + 4;

struct ProjectLaunch {
  ProjectArgs op;
  RowTiling tilings[kMaxProjections];
  Residual residual;  // takes the results, if it has any streams
  Activations x;
};
REFLECT(ProjectLaunch, op, tilings, residual, x);

struct DeltaWindowLaunch {
  DeltaNetArgs op;
  Activations out;
};
REFLECT(DeltaWindowLaunch, op, out);

/** The warps that share a stream's columns in hyper_bf16.cu. */
constexpr int kHyperWarps = 10;

struct HyperWindowLaunch {
  HyperMixArgs op;
  float* partials;  // for kMaxWindow tokens and kMaxStreams streams, before the norm's division
  float* inverses;  // [kMaxWindow, kMaxStreams], one over each stream's RMS
  Activations out;
  int32_t down_rows;  // to a block
  uint32_t up_lanes;
};
REFLECT(HyperWindowLaunch, op, partials, inverses, out, down_rows, up_lanes);

/** A route has no `source` if it runs on the CPU, or if an earlier one fetches its expert. */
struct RouteJob {
  const uint8_t* source;
  uint8_t* keep;  // the spare slot that a fetched expert stays in
  int32_t next;   // the fetched expert's next route, or -1
  int32_t on_cpu;
};
REFLECT(RouteJob, source, keep, next, on_cpu);

struct RoutePlan {
  RouteJob jobs[kMaxRoutes];
  uint32_t ticket;   // of the latest request to the CPU
  int32_t given_up;  // whether a wait has timed out
};
REFLECT(RoutePlan, jobs, ticket, given_up);

/**
 * One of an expert's matrices. It takes `blocks` blocks, whose warps take `warp_rows` rows at a
 * time. A block's shared memory has its input at `input_at`, and its warps' rows from `rows_at`.
 */
struct TiledPart {
  Matrix matrix;
  int64_t offset;  // in a routed expert's block
  int32_t blocks;
  int32_t warp_rows;
  uint32_t least_lanes;  // to a row; more than kExactLanes only in a shared expert
  int32_t input_at;
  int32_t rows_at;
};
REFLECT(TiledPart, matrix, offset, blocks, warp_rows, least_lanes, input_at, rows_at);

struct TiledExpert {
  TiledPart gate;
  TiledPart up;
  TiledPart down;
  Activations hidden;
};
REFLECT(TiledExpert, gate, up, down, hidden);

/** The shared expert of token t counts as route tokens * used + t. */
struct ExpertsWindowLaunch {
  ExpertsArgs op;
  HandOff hand_off;
  RoutePlan* plan;
  Activations x;
  float* outputs;  // [routes, width]
  TiledExpert routed;
  TiledExpert shared;
};
REFLECT(ExpertsWindowLaunch, op, hand_off, plan, x, outputs, routed, shared);

// Prefill

/** Like ProjectArgs, with x and the matrices in BF16. */
struct GemmArgs {
  const uint16_t* x;
  Matrix matrices[kMaxProjections];
  float* outs[kMaxProjections];
  int32_t tokens;
};
REFLECT(GemmArgs, x, matrices, outs, tokens);

/** The rows and the tokens of a tile. */
constexpr int kTileSide = 128;
/** The shared memory that one takes in gemm_tile.cuh, and in block_product.cuh. */
constexpr int kGemmBytes = 96 * 1024;
constexpr int kTileBytes = 49 * 1024;

struct ProjectPrefillLaunch {
  ProjectArgs op;
  Residual residual;  // takes the results, if it has any streams
  Activations x;
};
REFLECT(ProjectPrefillLaunch, op, residual, x);

struct AddArgs {
  const float* y;
  Residual residual;
  int32_t width;
};
REFLECT(AddArgs, y, residual, width);

struct HyperPrefillLaunch {
  HyperMixArgs op;
  uint16_t* normed;       // [tokens, streams, width], BF16
  const float* low;       // [streams, tokens, down.rows]: each stream's part of the sum
  const float* injected;  // the same for inject
  uint16_t* activated;    // [tokens, down.rows], BF16
  Activations out;
};
REFLECT(HyperPrefillLaunch, op, normed, low, injected, activated, out);

/** Some routes to one expert: `count` entries of `order`, from `first`. */
struct ExpertTile {
  const uint8_t* block;
  int32_t first;
  int32_t count;
};
REFLECT(ExpertTile, block, first, count);

struct ExpertsPrefillLaunch {
  ExpertsArgs op;
  Activations x;
  const int32_t* order;  // the routes, sorted by expert
  const ExpertTile* tiles;
  Activations hidden;   // a row for each entry of `order`
  uint16_t* outputs;    // a row for each route, in BF16
  const float* shared;  // the shared expert's output, or null
  int32_t down;         // whether this launch multiplies with down, or with gate and up
};
REFLECT(ExpertsPrefillLaunch, op, x, order, tiles, hidden, outputs, shared, down);

/** The outputs of MissedExpertsArgs, on their way to the GPU. */
struct AnswersArgs {
  const Miss* misses;
  const float* answers;  // in pinned RAM
  uint16_t* outputs;     // a row for each route
  int32_t width;
};
REFLECT(AnswersArgs, misses, answers, outputs, width);

/** The tokens to a block of delta_prepare. */
constexpr int kPreparedTokens = 64;

struct DeltaPrefillLaunch {
  DeltaNetArgs op;
  float* mixed;  // [tokens, channels]: q, k and v after the convolution
  float* rates;  // [tokens, heads, 4]: the decay, beta, padding
};
REFLECT(DeltaPrefillLaunch, op, mixed, rates);

// Both

struct NgramLaunch {
  NgramMixArgs op;
  float* matches;  // [tokens, streams]
  float* normed;   // Z
};
REFLECT(NgramLaunch, op, matches, normed);

/** In a window, warps share the positions of each token and key head, in rounds of so many. */
constexpr int kWindowSplits = 64;

/** The pairs of a token and a head that share their keys in flash.cu, and the keys of a step. */
constexpr int kFlashRows = 128;
constexpr int kFlashKeys = 32;

struct FlashLaunch {
  const Place* places;      // null if every token sees all, whose keys then start at page 0
  const uint16_t* queries;  // [tokens, heads, the kernel's width], F16
  VectorCache keys;
  VectorCache values;
  const float* gates;  // a gated q, or null
  float* out;
  int32_t tokens;
  int32_t heads;
  int32_t kv_heads;
  int32_t width;  // the kernel's, less any zeros that pad it
  float scale;
};
REFLECT(FlashLaunch, places, queries, keys, values, gates, out, tokens, heads, kv_heads, width,
        scale);

/** The picture encoder's heads are padded to this width. */
constexpr int kPatchHeadWidth = 80;

struct PatchStoreLaunch {
  PatchAttentionArgs op;
  uint16_t* queries;
  VectorCache keys;
  VectorCache values;
};
REFLECT(PatchStoreLaunch, op, queries, keys, values);

/** The kernels after the first work on `count` tokens from `first`, to bound their scratch. */
struct AttentionLaunch {
  AttentionArgs op;
  uint16_t* queries;        // [tokens, heads, width], F16
  uint16_t* index_queries;  // [tokens, indexer heads, indexer width], F16
  float* scores;            // [count, max_blocks]
  int32_t* chosen;          // [count, budget], rising
  float* partials;          // [count, heads, splits, width]
  float* totals;            // [count, heads, splits, 2]: the largest score, the weights' sum
  Activations out;
  int32_t first;
  int32_t count;
  int32_t max_blocks;
  int32_t splits;
};
REFLECT(AttentionLaunch, op, queries, index_queries, scores, chosen, partials, totals, out, first,
        count, max_blocks, splits);

}  // namespace moraine
