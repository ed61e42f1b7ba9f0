// The first step of AttentionArgs: norm and turn every query and key, and fill the caches.
// Grid: (tokens, groups of vectors), a warp to a vector.

#include "vector_cache.cuh"

namespace moraine {

constexpr int kWarps = 4;
constexpr int kMaxWidth = 256;

/** A warp's vector, in shared memory. */
struct Vector {
  float* values;
  int width;

  /** A lane's jth entry. Past the end it repeats the last, so that loads need no branches. */
  SHARED int entry(int j) const { return min(32 * j, width - 32) + laneId(); }

  SHARED void load(const float* source) const {
    float loaded[kMaxWidth / 32];
    UNROLL for (int j = 0; j < kMaxWidth / 32; ++j) loaded[j] = source[entry(j)];
    UNROLL for (int j = 0; j < kMaxWidth / 32; ++j) values[entry(j)] = loaded[j];
  }

  SHARED void normAndTurn(const float* gain, const AttentionArgs& op, Coordinates at) const {
    if (gain) {
      float scaled[kMaxWidth / 32], squares = 0.0f;
      UNROLL for (int j = 0; j < kMaxWidth / 32; ++j) {
        const float value = values[entry(j)];
        scaled[j] = value * gain[entry(j)];
        if (32 * j < width) squares = fmaf(value, value, squares);
      }
      const float inverse = rsqrtf(laneSum(squares) / width + op.epsilon);
      UNROLL for (int j = 0; j < kMaxWidth / 32; ++j) values[entry(j)] = scaled[j] * inverse;
    }
    __syncwarp();
    const Rope& rope = op.rope;
    for (int i = laneId(); i < rope.pairs; i += 32) {
      float& x = values[rope.adjacent ? 2 * i : i];
      float& y = values[rope.adjacent ? 2 * i + 1 : i + rope.pairs];
      float sine, cosine;
      sincosf(angleOf(rope, at, i), &sine, &cosine);
      sine *= rope.magnitude, cosine *= rope.magnitude;
      const float turned = x * cosine - y * sine;
      y = x * sine + y * cosine;
      x = turned;
    }
    __syncwarp();
  }

  SHARED void store(const VectorCache& cache, uint8_t* vector) const {
    storeVector(vector, cache.format, values, width);
  }

  SHARED void store(uint16_t* halves, size_t index) const {
    storeVector(reinterpret_cast<uint8_t*>(rowOf(halves, index, width)), kKvF16, values, width);
  }
};

/** Stores the key of the block that this token completes, if it does. */
SHARED void storeBlockKey(const Vector& key, const AttentionArgs& op, int token) {
  const Indexer& indexer = op.indexer;
  const Place& place = op.places[token];
  const int position = place.position;
  // A longer pass would overwrite rows that others still read; it remembers them afterwards.
  if (op.tokens <= kMaxWindow) {
    key.load(rowOf(indexer.k, token, key.width));
    float* row = historyRow(indexer.history, place, key.width);
    for (int i = laneId(); i < key.width; i += 32) row[i] = key.values[i];
  }
  if ((position + 1) % indexer.ratio != 0) return;
  __syncwarp();
  if (const int i = 4 * laneId(); i < key.width) {
    float4 sum{};
#pragma unroll 4
    for (int back = indexer.ratio - 1; back >= 0; --back) {
      const float* row = earlierRow(indexer.k, indexer.history, key.width, op.places, token, back);
      sum = fma4(load4(row + i), 1.0f / indexer.ratio, sum);
    }
    store4(key.values + i, sum);
  }
  __syncwarp();
  key.normAndTurn(indexer.k_norm, op, blockCoordinatesOf(place, indexer.ratio));
  key.store(indexer.keys, blockKeyAt(indexer, place.first_page, position / indexer.ratio));
}

/** The vectors are, in order: keys, values, the block key, queries, the indexer's queries. */
KERNEL(attention_store, AttentionLaunch, 32 * kWarps) {
  __shared__ __align__(16) float values[kWarps][kMaxWidth];
  const AttentionArgs& op = a.op;
  const Indexer& indexer = op.indexer;
  if (threadIdx.x == 0 && blockIdx.x == 0 && blockIdx.y == 0) {
    if (op.q_norm) prefetch(op.q_norm, 4 * op.width);
    if (op.k_norm) prefetch(op.k_norm, 4 * op.width);
    if (indexer.ratio) prefetch(indexer.q_norm, 4 * indexer.width);
    prefetch(op.rope.frequencies, 4 * op.rope.pairs);
  }
  const int token = blockIdx.x, position = op.places[token].position;
  const int first_page = op.places[token].first_page;
  const Coordinates at = coordinatesOf(op.places[token]);
  awaitInputs();
  const Vector vector{values[warpId()], op.width}, index_vector{values[warpId()], indexer.width};

  int unit = blockIdx.y * kWarps + warpId();
  if (unit < 2 * op.kv_heads) {
    const bool is_key = unit < op.kv_heads;
    const int head = unit % op.kv_heads;
    vector.load(rowOf(is_key ? op.k : op.v, token * op.kv_heads + head, op.width));
    if (is_key) vector.normAndTurn(op.k_norm, op, at);
    const VectorCache& cache = is_key ? op.keys : op.values;
    vector.store(cache, vectorAt(cache, first_page, position, head));
  } else if ((unit -= 2 * op.kv_heads) == 0) {
    if (indexer.ratio) storeBlockKey(index_vector, op, token);
  } else if (!op.out) {
    return;
  } else if (--unit < op.heads) {
    const int row = token * op.heads + unit;
    vector.load(rowOf(op.q, row, op.gated ? 2 * op.width : op.width));
    vector.normAndTurn(op.q_norm, op, at);
    vector.store(a.queries, row);
  } else if ((unit -= op.heads) < indexer.heads) {
    const int row = token * indexer.heads + unit;
    index_vector.load(rowOf(indexer.q, row, indexer.width));
    index_vector.normAndTurn(indexer.q_norm, op, at);
    index_vector.store(a.index_queries, row);
  }
}

}  // namespace moraine
