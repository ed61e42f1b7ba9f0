// The two kernels of hyper_window.cu on tensor cores, for matrices in BF16. As in prefill, their
// inputs are rounded to BF16. A block has all its weights under way before it waits.

#include "hyper_partials.cuh"
#include "mma.cuh"
#include "rounding.cuh"
#include "tile_loader.cuh"

namespace moraine {

/** Rows of BF16 in shared memory, each padded by 16 bytes so that it starts in another bank. */
struct PaddedRows {
  uint8_t* data;
  int columns;
  int count;

  SHARED uint16_t* operator[](int row) const {
    return reinterpret_cast<uint16_t*>(data + row * (2 * columns + 16));
  }
  SHARED uint8_t* end() const { return reinterpret_cast<uint8_t*>((*this)[count]); }

  SHARED void load(const Loader<>& loader, int row, const uint8_t* source) const {
    loader.copy(reinterpret_cast<uint8_t*>((*this)[row]), source, Pieces(0, 2 * columns));
  }
};

/** Up to 16 rows times up to eight tokens, over every `stride`-th 32 columns from `first`. */
SHARED void multiplyRows(float (&sums)[4], const PaddedRows& weights, const PaddedRows& inputs,
                         int first, int stride) {
  const uint16_t* row = weights[min(laneId() % 16, weights.count - 1)] + laneId() / 16 * 8;
  const uint16_t* token = inputs[min(laneId() % 8, inputs.count - 1)] + laneId() / 8 * 8;
  float others[4] = {};
#pragma unroll 2
  for (int column = 32 * first; column < weights.columns; column += 32 * stride) {
    const uint4 x = loadPieces(token + column);
    mmaBf16(sums, loadPieces(row + column), x.x, x.y);
    mmaBf16(others, loadPieces(row + column + 16), x.z, x.w);
  }
  UNROLL for (int i = 0; i < 4; ++i) sums[i] += others[i];
}

/** Each warp's sums for each token: those of the rows, then that of the input's squares. */
template <int kTokens>
using WarpSums = float[kHyperWarps][kTokens][kStripRows + 1];

/** Stages residual * norm of one stream, for four tokens from `first`. */
template <int kCount, int kTokens>
SHARED void stageStream(const PaddedRows& inputs, WarpSums<kTokens>& sums, const HyperMixArgs& op,
                        int first, bool with_squares) {
  constexpr int kStride = 4 * 32 * kHyperWarps;
  const int c = blockIdx.y;
  float squares[kCount] = {};
#pragma unroll 1
  for (int column = 4 * threadIdx.x; column < op.width; column += 2 * kStride) {
    float4 norms[2], values[2][kCount];
    UNROLL for (int i = 0; i < 2; ++i) {
      const int at = min(column + i * kStride, op.width - 4);
      norms[i] = load4(op.norm + c * op.width + at);
      UNROLL for (int t = 0; t < kCount; ++t) {
        values[i][t] =
            load4(op.residual + (min(first + t, op.tokens - 1) * op.streams + c) * op.width + at);
      }
    }
    UNROLL for (int i = 0; i < 2 * kCount; ++i) {
      const int at = column + i / kCount * kStride, t = i % kCount;
      const float4 value = values[i / kCount][t];
      if (at >= op.width || first + t >= op.tokens) continue;
      storeBf16(inputs[first + t] + at, value * norms[i / kCount]);
      squares[t] = dot4(value, value, squares[t]);
    }
  }
  if (!with_squares) return;
  UNROLL for (int t = 0; t < kCount; ++t) sums[warpId()][first + t][kStripRows] =
      laneSum(squares[t]);
}

/**
 * Grid: (groups of rows of `down` and a last block, streams). The last block takes `inject` and
 * finds the inverses. A block's warps share out the columns.
 */
template <int kTokens>
SHARED void hyperDown(const HyperWindowLaunch& a) {
  __shared__ WarpSums<kTokens> warp_sums;
  const HyperMixArgs& op = a.op;
  const bool is_last = blockIdx.x == gridDim.x - 1;
  const int c = blockIdx.y, first_row = is_last ? op.down.rows : blockIdx.x * a.down_rows;
  const int rows = is_last ? op.inject.rows : min(a.down_rows, op.down.rows - first_row);
  const uint8_t* source =
      is_last ? op.inject.data : rowOf(op.down.data, first_row, op.down.row_bytes);
  const PaddedRows inputs{dynamicShared(), op.width, op.tokens},
      weights{inputs.end(), op.width, rows};
  Loader loader;
#pragma unroll 1
  for (int r = warpId(); r < rows; r += kHyperWarps) {
    weights.load(loader, r, rowOf(source, r, op.down.row_bytes) + 2 * c * op.width);
  }
  loader.close();
  if (threadIdx.x == 0 && is_last) prefetch(rowOf(op.norm, c, op.width), 4 * op.width);
  awaitInputs();

  constexpr int kTogether = kTokens < 4 ? kTokens : 4;
#pragma unroll 1
  for (int first = 0; first < kTokens; first += kTogether) {
    stageStream<kTogether>(inputs, warp_sums, op, first, is_last);
  }
  loader.await();
  __syncthreads();
  float sums[4] = {};
  if (rows > 0) multiplyRows(sums, weights, inputs, warpId(), kHyperWarps);
  UNROLL for (int i = 0; i < 4; ++i) {
    const int token = 2 * mmaPlace() + i % 2;
    if (token < kTokens) warp_sums[warpId()][token][i / 2 * 8 + mmaGroup()] = sums[i];
  }
  __syncthreads();

  const int token = warpId(), r = laneId();
  const bool has_squares = is_last && r == kStripRows;
  if (token >= op.tokens || (r >= rows && !has_squares)) return;
  float sum = 0.0f;
  UNROLL for (const auto& own : warp_sums) sum += own[token][r];
  if (has_squares) {
    *inverseOf(a, token, c) = rsqrtf(sum / op.width + op.epsilon) + nanUnlessFinite(sum);
  } else {
    *partialOf(a, token, c, first_row + r) = sum;
  }
}

/** Stages silu(down · N / C). The first block also finds the gains. */
template <int kTokens>
SHARED void stageLow(const PaddedRows& inputs, const HyperWindowLaunch& a, float share) {
  const HyperMixArgs& op = a.op;
  const int rank = op.down.rows;
#pragma unroll 1
  for (int r = threadIdx.x; r < rank + (blockIdx.x == 0 ? op.inject.rows : 0); r += blockDim.x) {
    float sums[kTokens];
    joinStreams(sums, a, 0, r);
    UNROLL for (int t = 0; t < kTokens; ++t) {
      if (t >= op.tokens) break;
      if (r < rank) {
        inputs[t][r] = packBf16(quickSilu(share * sums[t]), 0.0f);
      } else {
        storeGain(op, t, r - rank, sums[t]);
      }
    }
  }
}

/**
 * Grid: groups of 32 entries of `out`. Each stream has two warps, which take the rows of `up` for
 * 16 entries each. Any further warps only help to stage.
 */
template <int kTokens>
SHARED void hyperUp(const HyperWindowLaunch& a) {
  __shared__ float gated[kTokens][kMaxStreams * kGroup + 4];
  releaseEarly();
  const HyperMixArgs& op = a.op;
  const bool multiplies = warpId() < 2 * op.streams;
  const int rank = op.down.rows, c = multiplies ? warpId() / 2 : 0;
  const int first_row = c * op.width + kGroup * blockIdx.x + warpId() % 2 * kStripRows;
  const PaddedRows inputs{dynamicShared(), rank, op.tokens};
  const PaddedRows weights{reinterpret_cast<uint8_t*>(inputs[op.tokens + kStripRows * warpId()]),
                           rank, kStripRows};
  Loader loader;
#pragma unroll 1
  for (int r = 0; multiplies && r < kStripRows; ++r) {
    weights.load(loader, r, rowOf(op.up.data, first_row + r, op.up.row_bytes));
  }
  loader.close();
  // A lane ends up with two entries of two tokens.
  const int row = first_row + mmaGroup();
  const float gains[2] = {op.norm[row], op.norm[row + 8]}, share = 1.0f / op.streams;
  awaitInputs();

  float values[4], inverses[2];
  UNROLL for (int i = 0; i < 4; ++i) {
    const int token = min(2 * mmaPlace() + i % 2, op.tokens - 1);
    values[i] = op.residual[token * op.streams * op.width + row + i / 2 * 8];
    inverses[i % 2] = *inverseOf(a, token, c);
  }
  stageLow<kTokens>(inputs, a, share);
  __syncthreads();
  if (multiplies) {
    loader.await();
    float sums[4] = {};
    multiplyRows(sums, weights, inputs, 0, 1);
    UNROLL for (int i = 0; i < 4; ++i) {
      const int token = 2 * mmaPlace() + i % 2;
      const float entry = quickSigmoid(sums[i]) * (values[i] * inverses[i % 2] * gains[i / 2]);
      if (token < kTokens) gated[token][kStripRows * warpId() + i / 2 * 8 + mmaGroup()] = entry;
    }
  }
  __syncthreads();

  const int token = warpId();
  if (token >= op.tokens) return;
  float sum = 0.0f;
#pragma unroll 4
  for (int stream = 0; stream < op.streams; ++stream)
    sum += gated[token][kGroup * stream + laneId()];
  storeActivation(a.out, token, kGroup * blockIdx.x + laneId(), share * sum);
}

KERNEL(hyper_down_1, HyperWindowLaunch, 32 * kHyperWarps, 4) { hyperDown<1>(a); }
KERNEL(hyper_down_4, HyperWindowLaunch, 32 * kHyperWarps, 3) { hyperDown<4>(a); }
KERNEL(hyper_down_8, HyperWindowLaunch, 32 * kHyperWarps, 3) { hyperDown<8>(a); }
KERNEL(hyper_up_1, HyperWindowLaunch, 64 * kMaxStreams, 3) { hyperUp<1>(a); }
KERNEL(hyper_up_4, HyperWindowLaunch, 64 * kMaxStreams, 2) { hyperUp<4>(a); }
KERNEL(hyper_up_8, HyperWindowLaunch, 64 * kMaxStreams, 2) { hyperUp<8>(a); }

}  // namespace moraine
