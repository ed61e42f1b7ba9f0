// The steps of HyperMixArgs for prefill. gemm.cu multiplies with `down`, after the first.

#include "gemm_tile.cuh"
#include "rounding.cuh"

namespace moraine {

/** normed = N. Grid: a block for each token and stream. */
KERNEL(hyper_norm, HyperPrefillLaunch, 256) {
  awaitInputs();
  const HyperMixArgs& op = a.op;
  const float* stream = rowOf(op.residual, blockIdx.x, op.width);
  const float* norm = rowOf(op.norm, blockIdx.x % op.streams, op.width);
  const float inverse = inverseRms(stream, op.width, op.epsilon);
  for (int i = 4 * threadIdx.x; i < op.width; i += 4 * blockDim.x) {
    storeBf16(rowOf(a.normed, blockIdx.x, op.width) + i,
              load4(stream + i) * load4(norm + i) * inverse);
  }
}

/** activated = silu(down · N / C), and the gains. Grid: tokens. */
KERNEL(hyper_activate, HyperPrefillLaunch, 128) {
  awaitInputs();
  const HyperMixArgs& op = a.op;
  const auto mean = [&](const float* sums, int rows, int r) {
    float total = 0.0f;
    for (int c = 0; c < op.streams; ++c) total += rowOf(sums, c * op.tokens + blockIdx.x, rows)[r];
    return total / op.streams;
  };
  const int rank = op.down.rows;
  for (int r = 2 * threadIdx.x; r < rank; r += 2 * blockDim.x) {
    *reinterpret_cast<uint32_t*>(rowOf(a.activated, blockIdx.x, rank) + r) =
        packBf16(silu(mean(a.low, rank, r)), silu(mean(a.low, rank, r + 1)));
  }
  if (const int c = threadIdx.x; c < op.inject.rows) {
    rowOf(op.gains, blockIdx.x, op.streams)[c] = 2.0f * sigmoid(mean(a.injected, op.streams, c));
  }
}

/** A tile's rows of `up` are a group of entries in each of so many streams. */
constexpr int kTileStreams = kTileSide / kGroup;

/** A thread's part in the blend: four entries of eight tokens. */
struct OwnEntries {
  static constexpr int kTokens = 8;

  const int in_group = 4 * (threadIdx.x % 8);
  const int entry = kGroup * blockIdx.x + in_group;

  static SHARED int inTile(int i) { return kTileSide / kTokens * i + threadIdx.x / 8; }
  static SHARED int token(int i) { return kTileSide * blockIdx.y + inTile(i); }
};

/** Adds the streams from this one to `out`. */
SHARED void blendStreams(const HyperPrefillLaunch& a, int first_stream) {
  const HyperMixArgs& op = a.op;
  const auto startOf = [&](int c) { return min(first_stream + c, op.streams - 1) * op.width; };
  const GemmTile tile(
      op.up.columns,
      [&](int t) {
        return rowOf(a.activated, min(kTileSide * blockIdx.y + t, op.tokens - 1), op.up.columns);
      },
      [&](int r) {
        const int entry = min(kGroup * blockIdx.x + r % kGroup, op.width - 1);
        return bf16Row(op.up, startOf(r / kGroup) + entry);
      });

  // These are under way while the gates change hands.
  const OwnEntries own;
  uint2 normed[own.kTokens][kTileStreams];
  UNROLL for (int i = 0; i < own.kTokens; ++i) {
    const uint16_t* row = rowOf(a.normed, min(own.token(i), op.tokens - 1), op.up.rows);
    UNROLL for (int c = 0; c < kTileStreams; ++c) {
      normed[i][c] =
          *reinterpret_cast<const uint2*>(row + startOf(c) + min(own.entry, op.width - 4));
    }
  }
  const auto& gates = tile.share();

  UNROLL for (int i = 0; i < own.kTokens; ++i) {
    const bool present = own.token(i) < op.tokens && own.entry < op.width;
    float4 sum{};
    if (first_stream > 0 && present) sum = load4(rowOf(op.out, own.token(i), op.width) + own.entry);
    UNROLL for (int c = 0; c < kTileStreams; ++c) {
      const float4 gate = quickSigmoid(load4(&gates[own.inTile(i)][kGroup * c + own.in_group]));
      const float share = first_stream + c < op.streams ? 1.0f / op.streams : 0.0f;
      sum = fma4(gate * unpackBf16(normed[i][c]), share, sum);
    }
    storeActivation(a.out, own.token(i), own.entry, sum, present);
  }
  __syncthreads();
}

/**
 * out = the mean over streams of sigmoid(up · activated) * normed. The gates never leave the block.
 * Grid: (groups of entries, tiles of tokens).
 */
KERNEL(hyper_blend, HyperPrefillLaunch, kGemmThreads, 2) {
  awaitInputs();
#pragma unroll 1
  for (int first = 0; first < a.op.streams; first += kTileStreams) blendStreams(a, first);
}

}  // namespace moraine
