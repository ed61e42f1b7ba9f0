// The operations that a model is written in: their arguments and what they compute. The CPU runs
// each as one function and CUDA as a few kernels. TypeScript fills these structs by field name,
// from the layouts that REFLECT gives it, and has checked every shape before.
//
// Activations are F32, [tokens, width], with no gaps. norm(x; g) = g * x / sqrt(mean(x²) +
// epsilon). A token's result never depends on the number of tokens in the call, or on the number of
// threads.
#pragma once

#include "portable.h"
#include "reflect.h"

namespace moraine {

constexpr int kMaxWindow = 8;
constexpr int kMaxStreams = 8;
constexpr int kMaxProjections = 5;
/** The KV cache is an array of pages, each with every layer's vectors for so many positions. */
constexpr int kPagePositions = 16;

/** What a token is turned by. In text all three are equal. */
struct Coordinates {
  int32_t time;
  int32_t row;
  int32_t column;
};
REFLECT(Coordinates, time, row, column);

SHARED Coordinates operator+(const Coordinates& at, int by) {
  return {at.time + by, at.row + by, at.column + by};
}

/**
 * Where a token stands. A pass has a table of these, which is read from memory so that a recorded
 * program can be replayed for any sequences. A call's tokens are of one sequence, except in a
 * window on CUDA, where each may be of another.
 */
struct Place {
  int32_t position;
  int32_t before;      // how many of the call's tokens come before it in its sequence
  int32_t pending;     // for the first of those: how many tokens of its last window were accepted
  int32_t first_page;  // of its sequence, in the KV cache
  int64_t state;       // from the recurrent state in the arguments to its sequence's, in bytes
  Coordinates shift;   // from its position to its coordinates: zero until a picture comes
  Coordinates block_shift;  // the same for the first token of its block in the indexer
};
REFLECT(Place, position, before, pending, first_page, state, shift, block_shift);

SHARED Coordinates coordinatesOf(const Place& place) { return place.shift + place.position; }

/** Of the block that ends with this token. */
SHARED Coordinates blockCoordinatesOf(const Place& last, int ratio) {
  return last.block_shift + (last.position + 1 - ratio);
}

SHARED float* ownState(float* state, const Place& place) {
  return reinterpret_cast<float*>(reinterpret_cast<intptr_t>(state) + place.state);
}

/** `rows` rows of `columns` weights. Columns are a whole number of blocks, and of eight. */
struct Matrix {
  const uint8_t* data;
  int32_t format;
  int32_t rows;
  int32_t columns;
  int32_t row_bytes;
};
REFLECT(Matrix, data, format, rows, columns, row_bytes);

/**
 * The last rows of some activation: position p is row p mod length. It has kMaxWindow rows more
 * than anyone looks back, so a window can write its rows while it reads, and can be rejected.
 */
struct History {
  float* rows;
  int32_t length;
};
REFLECT(History, rows, length);

SHARED History ownHistory(const History& history, const Place& place) {
  return {ownState(history.rows, place), history.length};
}

/** Row t of `rows`, or for a negative t an earlier one. Null before the start, where all is zero.
 */
SHARED const float* rowAt(const float* rows, const History& history, int width, int position,
                          int t) {
  if (t >= 0) return rows + static_cast<size_t>(t) * width;
  if (position + t < 0) return nullptr;
  return history.rows + static_cast<size_t>((position + t) % history.length) * width;
}

/** The row that lies `back` positions before a token's own, in that token's sequence. */
SHARED const float* earlierRow(const float* rows, const History& history, int width,
                               const Place* places, int token, int back) {
  const Place& place = places[token];
  return rowAt(rows + static_cast<size_t>(token - place.before) * width, ownHistory(history, place),
               width, place.position - place.before, place.before - back);
}

/** Where a block's output y goes: data[t, c] += (gains ? gains[t, c] : scale) * y[t]. */
struct Residual {
  float* data;  // [tokens, streams, width]
  const float* gains;
  int32_t streams;
  float scale;
};
REFLECT(Residual, data, gains, streams, scale);

/** out[t, c] = scale * row t of `table`, for each of `copies` values of c. */
struct EmbedArgs {
  Matrix table;
  float* out;
  int32_t copies;
  float scale;
};
REFLECT(EmbedArgs, table, out, copies, scale);

/** out = norm(x; gain). */
struct NormArgs {
  const float* x;
  const float* gain;
  float* out;
  int32_t tokens;
  int32_t width;
  float epsilon;
};
REFLECT(NormArgs, x, gain, out, tokens, width, epsilon);

/** outs[i] = matrices[i] · x, for i < count. */
struct ProjectArgs {
  const float* x;
  Matrix matrices[kMaxProjections];
  float* outs[kMaxProjections];
  int32_t count;
  int32_t tokens;
};
REFLECT(ProjectArgs, x, matrices, outs, count, tokens);

/** Adds matrix · x to the residual. */
struct ProjectAddArgs {
  const float* x;
  Matrix matrix;
  Residual residual;
  int32_t tokens;
};
REFLECT(ProjectAddArgs, x, matrix, residual, tokens);

/** out = silu(gate) * up. */
struct GateArgs {
  const float* gate;
  const float* up;
  float* out;
  int32_t count;
};
REFLECT(GateArgs, gate, up, out, count);

/** out[t, i] = x[t, columns[i]]. The columns are whole numbers, stored like every other vector. */
struct PickArgs {
  const float* x;
  const float* columns;
  float* out;
  int32_t tokens;
  int32_t x_width;
  int32_t width;
};
REFLECT(PickArgs, x, columns, out, tokens, x_width, width);

/**
 * With C streams and N_c = norm(residual_c; norm_c):
 *   out   = mean over c of sigmoid(up · silu(down · N / C))_c * N_c
 *   gains = 2 sigmoid(inject · N / C), unless `inject` has no rows
 */
struct HyperMixArgs {
  const float* residual;
  const float* norm;
  Matrix down;
  Matrix up;
  Matrix inject;
  float* out;
  float* gains;
  int32_t tokens;
  int32_t streams;
  int32_t width;
  float epsilon;
};
REFLECT(HyperMixArgs, residual, norm, down, up, inject, out, gains, tokens, streams, width,
        epsilon);

/**
 * Adds an n-gram's embedding to each stream, as far as its key matches that stream:
 *   s_c = norm(key_c; norm_key_c) · norm(residual_c; norm_query_c) / sqrt(width)
 *   U_c = sigmoid(sign(s_c) sqrt(max(|s_c|, 1e-6))) value,   Z_c = norm(U_c; norm_conv_c)
 *   residual += U + silu(sum over k of conv[i, k] * Z[p - dilation (taps - 1 - k)])
 * and remembers Z.
 */
struct NgramMixArgs {
  const Place* places;
  float* residual;
  const float* key;
  const float* value;
  const float* norm_key;
  const float* norm_query;
  const float* norm_conv;
  const float* conv;
  History history;
  int32_t tokens;
  int32_t streams;
  int32_t width;
  int32_t taps;
  int32_t dilation;
  float epsilon;
};
REFLECT(NgramMixArgs, places, residual, key, value, norm_key, norm_query, norm_conv, conv, history,
        tokens, streams, width, taps, dilation, epsilon);

/**
 * Gated DeltaNet. q, k, v = silu(causal convolution of qkv), which is remembered; q and k are
 * divided by sqrt(their squares' sum + epsilon). Value head j, with the q and k of `keyHeadOf`:
 *   S = exp(a_j softplus(alpha_j + dt_bias_j)) S;   S += k (sigmoid(beta_j) (v - Sᵀk))ᵀ
 *   out_j = norm(Sᵀq / sqrt(width); norm) * (silu_gate ? silu : sigmoid)(z_j)
 *
 * Every call first advances `state` by the first `pending` updates in `kept`. A deferred call
 * (a decode window) then leaves `state` there and keeps its own updates; any other applies them.
 */
struct DeltaNetArgs {
  const Place* places;
  const float* qkv;
  const float* z;
  const float* beta;
  const float* alpha;  // null if `beta` holds both: see `ratePlaces`
  const float* conv;
  const float* dt_bias;
  const float* a;
  const float* norm;
  History history;
  float* state;  // [heads, width, width], in the backend's own order
  float* kept;   // [heads, kMaxWindow, 2 width + 4]: k, the correction of v, the decay, padding
  float* out;
  int32_t tokens;
  int32_t deferred;
  int32_t key_heads;
  int32_t heads;
  int32_t width;
  int32_t taps;
  int32_t silu_gate;
  int32_t grouped;  // whether the value heads of a key head are neighbours
  float epsilon;
};
REFLECT(DeltaNetArgs, places, qkv, z, beta, alpha, conv, dt_bias, a, norm, history, state, kept,
        out, tokens, deferred, key_heads, heads, width, taps, silu_gate, grouped, epsilon);

SHARED int keyHeadOf(const DeltaNetArgs& op, int head) {
  return op.grouped ? head / (op.heads / op.key_heads) : head % op.key_heads;
}

struct RatePlaces {
  const float* beta;
  const float* alpha;
};

/** Without `alpha`, a row of `beta` has for each key head its value heads' betas, then alphas. */
SHARED RatePlaces ratePlaces(const DeltaNetArgs& op, int token, int head) {
  const int i = token * op.heads + head;
  if (op.alpha) return {op.beta + i, op.alpha + i};
  const int group = op.heads / op.key_heads;
  const float* beta = op.beta + 2 * i - head % group;
  return {beta, beta + group};
}

/**
 * Turns entries (i, i + pairs), or if `adjacent` (2i, 2i + 1), by `angleOf`, and multiplies them
 * by `magnitude`.
 */
struct Rope {
  const float* frequencies;
  int32_t pairs;
  int32_t adjacent;
  float magnitude;
  int32_t row_pairs;
  int32_t column_pairs;
};
REFLECT(Rope, frequencies, pairs, adjacent, magnitude, row_pairs, column_pairs);

/** The coordinates take turns, until the row and the column have had their pairs. */
SHARED float angleOf(const Rope& rope, const Coordinates& at, int pair) {
  const bool by_row = pair % 3 == 1 && pair / 3 < rope.row_pairs;
  const bool by_column = pair % 3 == 2 && pair / 3 < rope.column_pairs;
  return static_cast<float>(by_row      ? at.row
                            : by_column ? at.column
                                        : at.time) *
         rope.frequencies[pair];
}

/** kKv8 is a head's signed bytes, then a half scale for each 32 of them. */
enum KvFormat : int32_t { kKvF32, kKvF16, kKv8 };

/** A layer's share of each page: for each head in turn, a vector for each position. */
struct VectorCache {
  uint8_t* data;  // in page 0
  int32_t format;
  int32_t head_bytes;
  int32_t page_bytes;
};
REFLECT(VectorCache, data, format, head_bytes, page_bytes);

SHARED uint8_t* pageOf(const VectorCache& cache, int first_page, unsigned position) {
  return cache.data + size_t{first_page + position / kPagePositions} * cache.page_bytes;
}

SHARED uint8_t* vectorAt(const VectorCache& cache, int first_page, unsigned position, int head) {
  const int index = head * kPagePositions + position % kPagePositions;
  return pageOf(cache, first_page, position) + index * cache.head_bytes;
}

/**
 * Chooses what a position attends to: everything if `ratio` is 0. Otherwise block b has the key
 * rope(norm(mean of k over its `ratio` positions; k_norm), b ratio), and scores the sum over heads
 * of max(0, rope(norm(q_h; q_norm), p) · key). Position p attends to the `budget` best complete
 * blocks (the earlier one on a tie) and to the positions after the last complete one. Remembers k.
 */
struct Indexer {
  const float* q;
  const float* k;
  const float* q_norm;
  const float* k_norm;
  History history;
  VectorCache keys;
  int32_t heads;
  int32_t width;
  int32_t ratio;
  int32_t budget;
};
REFLECT(Indexer, q, k, q_norm, k_norm, history, keys, heads, width, ratio, budget);

/** A block's key lies in the page of the block's last position. */
SHARED uint8_t* blockKeyAt(const Indexer& indexer, int first_page, int block) {
  const unsigned last = (block + 1) * indexer.ratio - 1;
  const int index = last % kPagePositions / indexer.ratio;
  return pageOf(indexer.keys, first_page, last) + index * indexer.keys.head_bytes;
}

/**
 * Stores rope(norm(k)), v and the indexer's keys. Then, unless `out` is null, for each head:
 *   out_h = softmax(scale rope(norm(q_h)) · keys) values, times sigmoid(gate_h) if `gated`.
 * A gated q holds each head's query, then its gate. A null gain means no norm.
 */
struct AttentionArgs {
  const Place* places;
  const float* q;
  const float* k;
  const float* v;
  const float* q_norm;
  const float* k_norm;
  Rope rope;
  VectorCache keys;
  VectorCache values;
  Indexer indexer;
  float* out;
  int32_t tokens;
  int32_t heads;
  int32_t kv_heads;
  int32_t width;
  int32_t gated;
  float scale;
  float epsilon;
};
REFLECT(AttentionArgs, places, q, k, v, q_norm, k_norm, rope, keys, values, indexer, out, tokens,
        heads, kv_heads, width, gated, scale, epsilon);

/** Writes the last of `rows`, as many as fit, to the history. */
struct RememberArgs {
  const Place* places;
  const float* rows;
  History history;
  int32_t tokens;
  int32_t width;
};
REFLECT(RememberArgs, places, rows, history, tokens, width);

/**
 * The draft block's input: out[t, c] = norm(embedding[t]; embedding_norm), followed by
 * norm(stream c of rowAt(hidden, history, t - 1); hidden_norm_c). Remembers nothing.
 */
struct DraftInputArgs {
  const Place* places;
  const float* embedding;
  const float* hidden;
  const float* embedding_norm;
  const float* hidden_norm;
  History history;
  float* out;
  int32_t tokens;
  int32_t streams;
  int32_t width;
  float epsilon;
};
REFLECT(DraftInputArgs, places, embedding, hidden, embedding_norm, hidden_norm, history, out,
        tokens, streams, width, epsilon);

constexpr int kBuckets = 128;
constexpr int kBucketDepth = 8;

/**
 * For each row, and each bucket of ids that are equal mod kBuckets, the kBucketDepth best logits in
 * falling order (the lower id on a tie). A bucket that runs out is filled with id -1 and -infinity.
 * If a bucket has NaNs, it lists one.
 */
struct CandidatesArgs {
  const float* logits;
  int32_t* ids;  // [tokens, kBuckets, kBucketDepth]
  float* best;   // the same shape
  float* sums;   // [tokens, kBuckets]: over the whole bucket, of exp(logit - its best)
  int32_t tokens;
  int32_t vocabulary;
};
REFLECT(CandidatesArgs, logits, ids, best, sums, tokens, vocabulary);

}  // namespace moraine
