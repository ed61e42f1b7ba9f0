// The Indexer of AttentionArgs: score every complete block, then choose the best.

#include "mma.cuh"
#include "vector_cache.cuh"

namespace moraine {

constexpr int kMaxWidth = 128;

/**
 * scores[t, b]. Grid: (any number of blocks, groups of one sequence's tokens). A warp holds 16
 * block keys and passes the tokens over them, with a token's heads (up to eight) as the columns.
 */
KERNEL(index_scores, AttentionLaunch, 128) {
  const Indexer& indexer = a.op.indexer;
  const int first = blockIdx.y * a.count / gridDim.y, end = (blockIdx.y + 1) * a.count / gridDim.y;
  const Place last = a.op.places[a.first + end - 1];
  const int blocks = competingBlocks(indexer, last.position);
  awaitInputs();
  for (int tile = threadInGrid() / 32 * 16; tile < blocks; tile += gridDim.x * warpCount() * 16) {
    uint4 keys[2][kMaxWidth / 32] = {};
    UNROLL for (int i = 0; i < 2 * kMaxWidth / 32; ++i) {
      const int entry = i / 2 * 32 + 8 * mmaPlace();
      if (entry >= indexer.width) continue;
      const uint8_t* key =
          blockKeyAt(indexer, last.first_page, min(tile + i % 2 * 8 + mmaGroup(), blocks - 1));
      keys[i % 2][i / 2] = loadEight<kKvF16>(key, indexer.width, entry);
    }
#pragma unroll 2
    for (int token = first; token < end; ++token) {
      const int head = (a.first + token) * indexer.heads + mmaGroup();
      const auto* query =
          reinterpret_cast<const uint4*>(rowOf(a.index_queries, head, indexer.width));
      float dots[4] = {};
      UNROLL for (int i = 0; i < kMaxWidth / 32; ++i) {
        const bool present = mmaGroup() < indexer.heads && 32 * i < indexer.width;
        mmaEights(dots, keys[0][i], keys[1][i], present ? query[4 * i + mmaPlace()] : uint4{});
      }
      UNROLL for (int half = 0; half < 2; ++half) {
        const float score =
            laneSum(fmaxf(dots[2 * half], 0.0f) + fmaxf(dots[2 * half + 1], 0.0f), 4);
        const int block = tile + 8 * half + mmaGroup();
        if (mmaPlace() == 0 && block < blocks) rowOf(a.scores, token, a.max_blocks)[block] = score;
      }
    }
  }
}

constexpr int kDigitBits = 11;
constexpr int kBins = 1 << kDigitBits;

/**
 * A token's scores. They are not negative, so their bits sort as they do. Each warp has a stretch
 * of them, and holds in registers as much of it as a context of 131,072 tokens gives.
 */
class Keys {
  static constexpr int kHeld = 32;

 public:
  SHARED Keys(const float* scores, int count)
      : scores_(scores),
        rounds_(ceilDiv(count, kChooseThreads)),
        first_(32 * rounds_ * warpId() + laneId()),
        count_(count) {
    UNROLL for (int i = 0; i < kHeld; ++i) held_[i] = i < rounds_ ? load(i) : -1;
  }

  /** Calls visit(key, index) in order, with all of the warp's lanes. Past the last, keys are -1. */
  template <class Visit>
  SHARED void forEach(Visit visit) const {
    UNROLL for (int i = 0; i < kHeld && (i % 4 > 0 || i < rounds_); ++i)
        visit(held_[i], first_ + 32 * i);
#pragma unroll 4
    for (int i = kHeld; i < rounds_; ++i) visit(load(i), first_ + 32 * i);
  }

 private:
  SHARED int load(int round) const {
    const int i = first_ + 32 * round;
    return i < count_ ? __float_as_int(scores_[i]) : -1;
  }

  const float* const scores_;
  const int rounds_, first_, count_;
  int held_[kHeld];
};

/** The `wanted`-th largest key, and how many of the keys that equal it are wanted. */
struct Threshold {
  int key;
  int wanted;
};

/** Finds it digit by digit, from the top, with a histogram of the keys that match so far. */
SHARED Threshold findThreshold(const Keys& keys, int wanted) {
  __shared__ int histogram[kBins];
  __shared__ Threshold found;
  constexpr int kOwnBins = kBins / kChooseThreads;
  const int top_bin = kBins - 1 - kOwnBins * threadIdx.x;
  Threshold threshold{0, wanted};
#pragma unroll 1
  for (int unknown = 31; unknown > 0; unknown -= kDigitBits) {
    const int shift = max(unknown - kDigitBits, 0);
    UNROLL for (int i = 0; i < kOwnBins; ++i) histogram[top_bin - i] = 0;
    __syncthreads();
    keys.forEach([&](int key, int) {
      const uint32_t rest = key ^ threshold.key;
      if (rest < 1u << unknown) atomicAdd(&histogram[rest >> shift], 1);
    });
    __syncthreads();
    int own = 0;
    UNROLL for (int i = 0; i < kOwnBins; ++i) own += histogram[top_bin - i];
    int above = blockPrefix(own);
    UNROLL for (int bin = top_bin; bin > top_bin - kOwnBins; --bin) {
      if (above < threshold.wanted && above + histogram[bin] >= threshold.wanted) {
        found = {threshold.key | bin << shift, threshold.wanted - above};
      }
      above += histogram[bin];
    }
    __syncthreads();
    threshold = found;
  }
  return threshold;
}

/** chosen[t]. Grid: tokens. */
KERNEL(index_choose, AttentionLaunch, kChooseThreads) {
  const Indexer& indexer = a.op.indexer;
  const int blocks = competingBlocks(indexer, a.op.places[a.first + blockIdx.x].position);
  awaitInputs();
  if (blocks == 0) return;
  const Keys keys(rowOf(a.scores, blockIdx.x, a.max_blocks), blocks);
  const Threshold threshold = findThreshold(keys, indexer.budget);

  // Each warp lists the winners of its stretch, after those of the stretches before it.
  int above = 0, equal = 0;
  keys.forEach([&](int key, int) {
    above += key > threshold.key;
    equal += key == threshold.key;
  });
  above = __shfl_sync(kAllLanes, blockPrefix(above), 0);
  equal = __shfl_sync(kAllLanes, blockPrefix(equal), 0);
  const uint32_t earlier_lanes = (1u << laneId()) - 1;
  keys.forEach([&](int key, int i) {
    if (!__any_sync(kAllLanes, key >= threshold.key)) return;
    const bool is_above = key > threshold.key;
    const bool is_equal = key == threshold.key;
    const uint32_t aboves = __ballot_sync(kAllLanes, is_above);
    const uint32_t equals = __ballot_sync(kAllLanes, is_equal);
    const int equal_before = equal + __popc(equals & earlier_lanes);
    if (is_above || (is_equal && equal_before < threshold.wanted)) {
      const int place =
          above + __popc(aboves & earlier_lanes) + min(equal_before, threshold.wanted);
      rowOf(a.chosen, blockIdx.x, indexer.budget)[place] = i;
    }
    above += __popc(aboves);
    equal += __popc(equals);
  });
}

}  // namespace moraine
