// Attention in F16, for a prompt that sees all earlier positions, or a picture that sees all of
// itself. Grid: (tiles of rows, key heads). A row is a token and one of the key head's query heads,
// and a block's rows share each step of keys and values. Steps lie at absolute positions, and one
// that a row cannot see leaves it as it is. So no bit depends on the other tokens of a chunk.

#include "mma.cuh"
#include "vector_cache.cuh"

namespace moraine {

/** The running softmax of 16 rows: a lane has parts of rows g (0) and g + 8 (1). */
template <int kWidth>
struct RunningRows {
  float largest[2] = {-INFINITY, -INFINITY};
  float total[2] = {};
  float outputs[kWidth / 8][4] = {};

  /** Turns a step's scores into weights. `scale` includes the factor for powers of two. */
  SHARED void weigh(float (&scores)[kFlashKeys / 8][4], float scale) {
    float fades[2];
    UNROLL for (int row = 0; row < 2; ++row) {
      float top = largest[row];
      UNROLL for (const auto& four : scores) top =
          fmaxf(top, fmaxf(four[2 * row], four[2 * row + 1]));
      top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, 1));
      top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, 2));
      fades[row] = quickExp2((largest[row] - top) * scale);
      largest[row] = top;
      total[row] *= fades[row];
      UNROLL for (int i = 0; i < kFlashKeys / 4; ++i) {
        float& score = scores[i / 2][2 * row + i % 2];
        score = quickExp2(fmaf(score, scale, -top * scale));
        total[row] += score;
      }
    }
    if (!__any_sync(kAllLanes, fades[0] != 1.0f || fades[1] != 1.0f)) return;
    UNROLL for (float (&piece)[4] : outputs) {
      UNROLL for (int i = 0; i < 4; ++i) piece[i] *= fades[i / 2];
    }
  }
};

template <int kWidth>
struct FlashPanels {
  Panel<kFlashRows, kWidth / 8> queries;
  Panel<kFlashKeys, kWidth / 8> keys;
  Panel<kFlashKeys, kWidth / 8> values;
};

/** Starts to bring a step of keys or values. Those from position `end` on are zero. */
template <int kWidth, int kThreads>
SHARED void loadStep(Panel<kFlashKeys, kWidth / 8>& panel, const VectorCache& cache, int first_page,
                     int first, int end) {
  constexpr int kSharers = kThreads / kFlashKeys;
  const int key = threadIdx.x / kSharers;
  const bool present = first + key < end;
  const uint8_t* vector = vectorAt(cache, first_page, present ? first + key : 0, blockIdx.y);
  UNROLL for (int i = 0; i < kWidth / 8; i += kSharers) {
    const int chunk = i + threadIdx.x % kSharers;
    if (kWidth / 8 % kSharers != 0 && chunk >= kWidth / 8) break;
    if (cache.format == kKvF16) {
      copyAsync(panel.at(key, chunk), vector + 16 * chunk, present);
    } else {
      *panel.at(key, chunk) = present ? loadEight<kKv8>(vector, kWidth, 8 * chunk) : uint4{};
    }
  }
  closeCopyGroup();
}

/** A warp takes kTiles times 16 rows. */
template <int kWidth, int kTiles>
SHARED void flash(const FlashLaunch& op) {
  constexpr int kThreads = 2 * kFlashRows / kTiles;
  auto& [queries, keys, values] = *dynamicShared<FlashPanels<kWidth>>();
  const int group = op.heads / op.kv_heads, rows = op.tokens * group;
  // The tiles with the most positions start first.
  const int first_row = (gridDim.x - 1 - blockIdx.x) * kFlashRows, own = warpId() * 16 * kTiles;
  const auto tokenOf = [&](int r) { return min(first_row + r, rows - 1) / group; };
  const auto headOf = [&](int r) {
    return tokenOf(r) * op.heads + blockIdx.y * group + (first_row + r) % group;
  };
  awaitInputs();
  const int position = op.places ? op.places->position : 0;
  const int first_page = op.places ? op.places->first_page : 0;
  const auto endOf = [&](int r) { return op.places ? position + tokenOf(r) + 1 : op.tokens; };
  const int end = endOf(kFlashRows - 1), unmasked = endOf(own);
  const float scale = op.scale * kLog2E;

  for (int i = threadIdx.x; i < kFlashRows * kWidth / 8; i += kThreads) {
    const int r = i / (kWidth / 8), chunk = i % (kWidth / 8);
    copyAsync(queries.at(r, chunk), rowOf(op.queries, headOf(r), kWidth) + 8 * chunk);
  }
  loadStep<kWidth, kThreads>(keys, op.keys, first_page, 0, end);

  RunningRows<kWidth> running[kTiles];
#pragma unroll 1
  for (int first = 0; first < end; first += kFlashKeys) {
    awaitCopyGroups<0>();
    loadStep<kWidth, kThreads>(values, op.values, first_page, first, end);
    float scores[kTiles][kFlashKeys / 8][4] = {};
    UNROLL for (int chunk = 0; chunk < kWidth / 8; chunk += 2) {
      uint4 q[kTiles];
      UNROLL for (int m = 0; m < kTiles; ++m) q[m] = queries.left(own + 16 * m, chunk);
      UNROLL for (int n = 0; n < kFlashKeys / 8; n += 2) {
        const int key = 8 * n + laneId() / 16 * 8 + laneId() % 8;
        const uint4 k = loadPieces(keys.at(key, chunk + laneId() / 8 % 2));
        UNROLL for (int m = 0; m < kTiles; ++m) {
          mmaF16(scores[m][n], q[m], k.x, k.y);
          mmaF16(scores[m][n + 1], q[m], k.z, k.w);
        }
      }
    }
    if (first + kFlashKeys > unmasked) {
      UNROLL for (int i = 0; i < 2 * kTiles; ++i) {
        const int seen = endOf(own + 8 * i + mmaGroup()) - first - 2 * mmaPlace();
        UNROLL for (int j = 0; j < kFlashKeys / 4; ++j) {
          if (j / 2 * 8 + j % 2 >= seen) scores[i / 2][j / 2][i % 2 * 2 + j % 2] = -INFINITY;
        }
      }
    }
    UNROLL for (int m = 0; m < kTiles; ++m) running[m].weigh(scores[m], scale);

    awaitCopyGroups<0>();
    if (first + kFlashKeys < end) {
      loadStep<kWidth, kThreads>(keys, op.keys, first_page, first + kFlashKeys, end);
    }
    UNROLL for (int n = 0; n < kFlashKeys / 8; n += 2) {
      uint4 weights[kTiles];
      UNROLL for (int m = 0; m < kTiles; ++m) {
        const float *low = scores[m][n], *high = scores[m][n + 1];
        weights[m] = {packHalves(low[0], low[1]), packHalves(low[2], low[3]),
                      packHalves(high[0], high[1]), packHalves(high[2], high[3])};
      }
      UNROLL for (int chunk = 0; chunk < kWidth / 8; chunk += 2) {
        const uint4 v =
            loadTransposedPieces(values.at(8 * n + laneId() % 16, chunk + laneId() / 16));
        UNROLL for (int m = 0; m < kTiles; ++m) {
          mmaF16(running[m].outputs[chunk], weights[m], v.x, v.y);
          mmaF16(running[m].outputs[chunk + 1], weights[m], v.z, v.w);
        }
      }
    }
  }

  UNROLL for (int i = 0; i < 2 * kTiles; ++i) {
    const float inverse = 1.0f / laneSum(running[i / 2].total[i % 2], 4);
    const int r = own + 8 * i + mmaGroup();
    if (first_row + r >= rows) continue;
    float* out = rowOf(op.out, headOf(r), op.width) + 2 * mmaPlace();
    const float* gates = rowOf(op.gates, 2 * headOf(r) + 1, kWidth) + 2 * mmaPlace();
    UNROLL for (int chunk = 0; chunk < kWidth / 8; ++chunk) {
      const float* pair = running[i / 2].outputs[chunk] + i % 2 * 2;
      float2 result{pair[0] * inverse, pair[1] * inverse};
      if (op.gates) {
        const float2 gate = *reinterpret_cast<const float2*>(gates + 8 * chunk);
        result = {result.x * quickSigmoid(gate.x), result.y * quickSigmoid(gate.y)};
      }
      if (8 * chunk < op.width) *reinterpret_cast<float2*>(out + 8 * chunk) = result;
    }
  }
}

KERNEL(flash_64, FlashLaunch, kFlashRows, 2) { flash<64, 2>(a); }
KERNEL(flash_patches, FlashLaunch, kFlashRows, 3) { flash<kPatchHeadWidth, 2>(a); }
KERNEL(flash_128, FlashLaunch, kFlashRows, 2) { flash<128, 2>(a); }
KERNEL(flash_256, FlashLaunch, 2 * kFlashRows, 1) { flash<256, 1>(a); }

}  // namespace moraine
