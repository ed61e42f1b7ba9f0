// The softmax of AttentionArgs over the chosen positions, in F16 on tensor cores.
// A warp takes one token, one key head and one split of the positions, 16 positions at a time. The
// query heads that share the key head (up to 16) are the rows, so keys and values are read once,
// straight into registers. `attention_merge` then joins the splits.

#include "mma.cuh"
#include "rounding.cuh"
#include "vector_cache.cuh"

namespace moraine {

/** The positions that a token attends to, as a list. */
struct Visible {
  const int32_t* chosen;
  int ratio;
  int in_blocks;  // how many entries come from chosen blocks
  int tail;       // the position of the next entry
  int count;

  SHARED Visible(const AttentionLaunch& a, int token) {
    const Indexer& indexer = a.op.indexer;
    const int position = a.op.places[a.first + token].position;
    const int blocks = competingBlocks(indexer, position);
    chosen = rowOf(a.chosen, token, indexer.budget);
    ratio = indexer.ratio;
    in_blocks = blocks ? indexer.budget * ratio : 0;
    tail = blocks * ratio;
    count = in_blocks + position + 1 - tail;
  }

  /** Past the end, the last one again. */
  SHARED int operator[](int i) const {
    i = min(i, count - 1);
    return i < in_blocks ? chosen[i / ratio] * ratio + i % ratio : tail + i - in_blocks;
  }
};

/** How many splits a token uses: one more round for each 4,096 positions, while there are any. */
SHARED int splitsFor(const AttentionLaunch& a, int positions) {
  return min(a.splits, ceilDiv(positions, 4096) * kWindowSplits);
}

/** The running softmax of rows g (0) and g + 8 (1). */
template <int kWidth>
struct RunningSoftmax {
  float largest[2] = {-INFINITY, -INFINITY};
  float total[2] = {};
  float outputs[kWidth / 8][4] = {};  // piece 8c + j has entries 64c + 8 × column + j

  /** Takes in 16 scores a row, and returns their weights as the next product's left side. */
  SHARED uint4 weigh(const float (&scores)[2][4]) {
    uint32_t weights[2][2];
    UNROLL for (int row = 0; row < 2; ++row) {
      float top = largest[row];
      UNROLL for (int i = 0; i < 4; ++i) top = fmaxf(top, scores[i / 2][2 * row + i % 2]);
      top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, 1));
      top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, 2));
      const float fade = __expf(largest[row] - top);
      largest[row] = top;
      total[row] *= fade;
      UNROLL for (int half = 0; half < 2; ++half) {
        const float first = __expf(scores[half][2 * row] - top);
        const float second = __expf(scores[half][2 * row + 1] - top);
        total[row] += first + second;
        weights[half][row] = packHalves(first, second);
      }
      UNROLL for (float (&piece)[4] : outputs) {
        piece[2 * row] *= fade;
        piece[2 * row + 1] *= fade;
      }
    }
    return {weights[0][0], weights[0][1], weights[1][0], weights[1][1]};
  }

  /** `values` are those of this place's four positions: 2p, 2p + 1, 2p + 8 and 2p + 9. */
  template <KvFormat kFormat>
  SHARED void add(uint4 weights, const uint8_t* const (&values)[4]) {
    UNROLL for (int c = 0; c < kWidth / 64; ++c) {
      Words v[4];
      UNROLL for (int i = 0; i < 4; ++i) {
        const uint4 eight = loadEight<kFormat>(values[i], kWidth, 64 * c + 8 * mmaGroup());
        v[i] = {{eight.x, eight.y, eight.z, eight.w}};
      }
      UNROLL for (int j = 0; j < 8; ++j) {
        const uint32_t halves = j % 2 ? 0x7632 : 0x5410;
        mmaF16(outputs[8 * c + j], weights, pickBytes(v[0].at[j / 2], v[1].at[j / 2], halves),
               pickBytes(v[2].at[j / 2], v[3].at[j / 2], halves));
      }
    }
  }

  SHARED void store(int row, float* partial) const {
    UNROLL for (int i = 0; i < kWidth / 16; ++i) {
      const int c = i / 4, column = i / 2 % 2, j = i % 2 * 4, k = 2 * row + column;
      const auto* pieces = outputs + 8 * c + j;
      store4(partial + 64 * c + 8 * (2 * mmaPlace() + column) + j,
             {pieces[0][k], pieces[1][k], pieces[2][k], pieces[3][k]});
    }
  }
};

template <int kWidth, KvFormat kFormat>
SHARED void attend(const AttentionLaunch& a) {
  const AttentionArgs& op = a.op;
  const int token = blockIdx.x, kv_head = blockIdx.y, split = blockIdx.z;
  const int group = op.heads / op.kv_heads;
  const Visible visible(a, token);
  const int first_page = op.places[a.first + token].first_page;
  const int splits = splitsFor(a, visible.count);
  if (split >= splits) return;
  awaitInputs();
  int upcoming = visible[16 * split + laneId() % 16];
  uint4(*queries)[kWidth / 32][32] = reinterpret_cast<uint4(*)[kWidth / 32][32]>(dynamicShared());
  UNROLL for (int row = 0; row < 2; ++row) {
    const int head = kv_head * group + min(8 * row + mmaGroup(), group - 1);
    const uint16_t* query = rowOf(a.queries, (a.first + token) * op.heads + head, kWidth);
    UNROLL for (int i = 0; i < kWidth / 32; ++i) {
      copyAsync(&queries[row][i][laneId()], query + 32 * i + 8 * mmaPlace());
    }
  }
  closeCopyGroup();
  // With several splits a warp has few positions, which are cold: it asks for them all at once.
  for (int first = 16 * split; splits > 1 && first < min(visible.count, 64 * splits);
       first += 16 * splits) {
    const VectorCache& cache = laneId() < 16 ? op.keys : op.values;
    const uint8_t* vector = vectorAt(cache, first_page, visible[first + laneId() % 16], kv_head);
    for (int i = 0; i < cache.head_bytes; i += 64) prefetchLine(vector + i);
  }

  RunningSoftmax<kWidth> softmax;
  awaitCopyGroups<0>();
  for (int first = 16 * split; first < visible.count; first += 16 * splits) {
    const int own = upcoming;
    upcoming = visible[first + 16 * splits + laneId() % 16];
    const auto vector = [&](const VectorCache& cache, int i) -> const uint8_t* {
      return vectorAt(cache, first_page, __shfl_sync(kAllLanes, own, i), kv_head);
    };
    const int p = 2 * mmaPlace();
    const uint8_t* const keys[2] = {vector(op.keys, mmaGroup()), vector(op.keys, mmaGroup() + 8)};
    const uint8_t* const values[4] = {vector(op.values, p), vector(op.values, p + 1),
                                      vector(op.values, p + 8), vector(op.values, p + 9)};
    float scores[2][4] = {};
    UNROLL for (int i = 0; i < kWidth / 32; ++i) {
      UNROLL for (int half = 0; half < 2; ++half) {
        mmaEights(scores[half], queries[0][i][laneId()], queries[1][i][laneId()],
                  loadEight<kFormat>(keys[half], kWidth, 32 * i + 8 * mmaPlace()));
      }
    }
    UNROLL for (int i = 0; i < 8; ++i) {
      float& score = scores[i / 4][i % 4];
      score = first + i / 4 * 8 + p + i % 2 < visible.count ? score * op.scale : -INFINITY;
    }
    softmax.template add<kFormat>(softmax.weigh(scores), values);
  }

  UNROLL for (int row = 0; row < 2; ++row) {
    const float total = laneSum(softmax.total[row], 4);
    const int member = 8 * row + mmaGroup();
    if (member >= group) continue;
    const int index = (token * op.heads + kv_head * group + member) * a.splits + split;
    softmax.store(row, rowOf(a.partials, index, kWidth));
    if (mmaPlace() == 0) reinterpret_cast<float2*>(a.totals)[index] = {softmax.largest[row], total};
  }
}

/** Grid: (tokens, key heads, splits), of one warp. */
template <int kWidth>
SHARED void attend(const AttentionLaunch& a) {
  if (a.op.keys.format == kKvF16) return attend<kWidth, kKvF16>(a);
  attend<kWidth, kKv8>(a);
}

KERNEL(attention_64, AttentionLaunch, 32) { attend<64>(a); }
KERNEL(attention_128, AttentionLaunch, 32) { attend<128>(a); }
KERNEL(attention_256, AttentionLaunch, 32) { attend<256>(a); }

/** Four entries of a row of `out`, from their weighted sum. */
SHARED float4 outputOf(const AttentionLaunch& a, int row, int i, float4 sum, float total) {
  const AttentionArgs& op = a.op;
  sum = sum * (1.0f / total);
  if (!op.gated) return sum;
  return sum * quickSigmoid(load4(rowOf(op.q, 2 * (a.first * op.heads + row) + 1, op.width) + i));
}

/** out, from a single split. Grid: a thread for each four entries. */
KERNEL(attention_finish, AttentionLaunch, 256) {
  awaitInputs();
  const int row = threadInGrid() * 4 / a.op.width, i = threadInGrid() * 4 % a.op.width;
  if (row >= a.count * a.op.heads) return;
  const float4 sum = load4(rowOf(a.partials, row, a.op.width) + i);
  store4(rowOf(a.op.out, a.first * a.op.heads + row, a.op.width) + i,
         outputOf(a, row, i, sum, a.totals[2 * row + 1]));
}

/**
 * out, from rounds of splits. Grid: tokens × heads × groups of 64 entries. Half a warp takes
 * those entries of four splits.
 */
KERNEL(attention_merge, AttentionLaunch, 4 * kWindowSplits) {
  __shared__ float4 sums[kWindowSplits / 4][16];
  const unsigned groups = a.op.width / 64, row = blockIdx.x / groups;
  const int i = blockIdx.x % groups * 64 + threadIdx.x % 16 * 4, first = threadIdx.x / 16 * 4;
  const int token = row / a.op.heads, head = row % a.op.heads;
  const int splits = splitsFor(a, Visible(a, token).count);
  const float* totals = a.totals + 2 * a.splits * row;
  const float* partials = rowOf(a.partials, a.splits * row + first, a.op.width) + i;
  awaitInputs();
  float4 sum{};
  float largest = -INFINITY, total = 0.0f;
#pragma unroll 1
  for (int done = 0; done < splits; done += kWindowSplits) {
    float4 parts[4];
    UNROLL for (int j = 0; j < 4; ++j) parts[j] = load4(partials + (done + j) * a.op.width);
    // Each warp weighs all of the round's splits, two to a lane.
    const float4 two = load4(totals + 2 * done + 4 * laneId());
    const uint32_t key = orderedKey(fmaxf(largest, fmaxf(two.x, two.z)));
    const float top = valueOfKey(__reduce_max_sync(kAllLanes, key)), fade = __expf(largest - top);
    const float fades[2] = {__expf(two.x - top), __expf(two.z - top)};
    sum = sum * fade;
    UNROLL for (int j = 0; j < 4; ++j) {
      sum = fma4(parts[j], __shfl_sync(kAllLanes, fades[j % 2], (first + j) / 2), sum);
    }
    total = fmaf(total, fade, laneSum(fmaf(two.y, fades[0], two.w * fades[1])));
    largest = top;
  }
  sums[threadIdx.x / 16][threadIdx.x % 16] = sum;
  __syncthreads();
  if (warpId() > 0) return;
  UNROLL for (int j = 1; j < kWindowSplits / 4; ++j) sum = fma4(sums[j][laneId() % 16], 1.0f, sum);
  const float4 result = outputOf(a, row, i, sum, total);
  storeActivation(a.out, a.first + token, head * a.op.width + i, result, laneId() < 16);
}

}  // namespace moraine
