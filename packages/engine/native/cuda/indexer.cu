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

constexpr int kChooseThreads = 1024;
constexpr int kDigitBits = 11;
constexpr int kBins = 1 << kDigitBits;

/** A token's scores. They are not negative, so their bits sort as they do. */
struct Keys {
  const uint32_t* bits;
  int count;

  /**
   * Calls visit(key, index) in order over this warp's stretch, with all lanes, so also for some
   * indices past the last. Many keys are loaded at once, since one block has to wait for them all.
   */
  template <class Visit>
  SHARED void forEach(Visit visit) const {
    constexpr int kBatch = 16;
    const int stretch = ceilDiv(count, kChooseThreads) * 32;
    const int end = min((warpId() + 1) * stretch, count);
#pragma unroll 1
    for (int first = warpId() * stretch; first < end; first += 32 * kBatch) {
      uint32_t keys[kBatch];
      UNROLL for (int i = 0; i < kBatch; ++i) keys[i] =
          bits[min(first + 32 * i + laneId(), end - 1)];
      UNROLL for (int i = 0; i < kBatch && first + 32 * i < end; ++i) {
        visit(keys[i], first + 32 * i + laneId());
      }
    }
  }
};

/** The `wanted`-th largest key, and how many of the keys that equal it are wanted. */
struct Threshold {
  uint32_t key;
  int wanted;
};

/** Finds it digit by digit, from the top, with a histogram of the keys that match so far. */
SHARED Threshold findThreshold(const Keys& keys, int wanted) {
  __shared__ int histogram[kBins];
  __shared__ Threshold found;
  constexpr int kOwnBins = kBins / kChooseThreads;
  const int top_bin = kBins - 1 - kOwnBins * threadIdx.x;
  Threshold threshold{0, wanted};
  for (int shift = 2 * kDigitBits; shift >= 0; shift -= kDigitBits) {
    UNROLL for (int i = 0; i < kOwnBins; ++i) histogram[top_bin - i] = 0;
    __syncthreads();
    keys.forEach([&](uint32_t key, int i) {
      const uint32_t digit = (key ^ threshold.key) >> shift;
      if (digit < kBins && i < keys.count) atomicAdd(&histogram[digit], 1);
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
  const Keys keys{reinterpret_cast<const uint32_t*>(rowOf(a.scores, blockIdx.x, a.max_blocks)),
                  blocks};
  const Threshold threshold = findThreshold(keys, indexer.budget);

  // Each warp lists the winners of its stretch, after those of the stretches before it.
  int above = 0, equal = 0;
  keys.forEach([&](uint32_t key, int i) {
    above += i < blocks && key > threshold.key;
    equal += i < blocks && key == threshold.key;
  });
  above = __shfl_sync(kAllLanes, blockPrefix(above), 0);
  equal = __shfl_sync(kAllLanes, blockPrefix(equal), 0);
  const uint32_t earlier_lanes = (1u << laneId()) - 1;
  keys.forEach([&](uint32_t key, int i) {
    if (!__any_sync(kAllLanes, key >= threshold.key)) return;
    const bool is_above = i < blocks && key > threshold.key;
    const bool is_equal = i < blocks && key == threshold.key;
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
