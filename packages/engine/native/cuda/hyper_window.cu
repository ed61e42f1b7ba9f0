// HyperMixArgs for a decode window, in two kernels. The norm's division is left for the second,
// so that the first need not wait for a sum of squares. Both have their weights under way before
// they wait for their inputs. BF16 has builds of its own, whose warps hold all their weights in
// registers.

#include "warp_product.cuh"

namespace moraine {

constexpr int kMostThreads = 32 * 2 * kMaxStreams;

SHARED float* partialOf(const HyperWindowLaunch& a, int token, int stream, int r) {
  const HyperMixArgs& op = a.op;
  return a.partials + (token * op.streams + stream) * (op.down.rows + kMaxStreams) + r;
}

/** Rounds load(token, column) into shared memory, for block formats. Ends with a barrier. */
template <class Load>
SHARED Activations stageRounded(const HyperWindowLaunch& a, int width, int tokens, Load load) {
  const Activations x{nullptr, dynamicShared() + a.rounded_at, width};
  const int pieces = ceilDiv(width, 128);
#pragma unroll 1
  for (int task = warpId(); task < tokens * pieces; task += warpCount()) {
    const int t = task / pieces, column = task % pieces * 128 + 4 * laneId();
    storeRounded(x, t, column, load(t, min(column, width - 4)), column < width);
  }
  __syncthreads();
  return x;
}

/**
 * A warp's part of one tile, with the inputs load(token, column). prepare(first column, columns)
 * makes those ready.
 */
template <bool kBf16, class Prepare, class Load>
SHARED float4 multiplyPart(const HyperWindowLaunch& a, const Matrix& matrix, int first_row,
                           int part, int parts, Prepare prepare, Load load) {
  const int tokens = a.op.tokens;
  float4 sums{};
  const auto multiply = [&]<class Format>(Format) {
    const Strip<Format> strip(matrix, first_row, part, parts);
    if constexpr (Format::kIsFloat) {
      FloatProduct<Format, kBf16 ? 10 : 4> product(strip);
      prepare(strip.begin, strip.columns);
      const int token = min(mmaGroup(), tokens - 1);
      sums = product.multiply([&](unsigned column) { return load(token, column); });
    } else {
      BlockProduct<Format> product(strip, a.rooms);
      prepare(strip.begin, strip.columns);
      const Activations x = stageRounded(a, matrix.columns, tokens, load);
      const bool few = kIsOneOf<Format, Q8_0> && tokens <= 2;
      sums = few ? product.template multiply<1>(x) : product.template multiply<kMaxWindow / 2>(x);
    }
  };
  if constexpr (kBf16) {
    multiply(BF16{});
  } else {
    withFormat(matrix.format, multiply);
  }
  return sums;
}

SHARED void findInverse(const HyperWindowLaunch& a, int token, int c) {
  const HyperMixArgs& op = a.op;
  awaitInputs();
  const int stream = token * op.streams + c;
  const float inverse = inverseRms(rowOf(op.residual, stream, op.width), op.width, op.epsilon);
  if (threadIdx.x == 0) a.inverses[stream] = inverse;
}

/**
 * partials[t, c, r] = (row r of down, then of inject)_c · (residual[t, c] * norm_c).
 * Grid: (tiles of rows + a block for each token, which finds its inverse; streams).
 */
template <bool kBf16>
SHARED void hyperDown(const HyperWindowLaunch& a) {
  const HyperMixArgs& op = a.op;
  const int c = blockIdx.y;
  const int down_tiles = ceilDiv(op.down.rows, 16), tiles = down_tiles + (op.inject.rows > 0);
  if (blockIdx.x >= tiles) return findInverse(a, blockIdx.x - tiles, c);
  const bool injects = blockIdx.x == down_tiles;
  Matrix matrix = injects ? op.inject : op.down;
  matrix.data += c * (matrix.row_bytes / op.streams);
  matrix.columns = op.width;
  const int row = injects ? 0 : 16 * blockIdx.x;
  const float* norm = rowOf(op.norm, c, op.width);
  const auto residualOf = [&](int t) { return rowOf(op.residual, t * op.streams + c, op.width); };

  const auto prepare = [&](unsigned begin, int columns) {
    warmUp(norm + begin, 4 * columns);
    awaitInputs();
#pragma unroll 1
    for (int t = 0; t < op.tokens; ++t) warmUp(residualOf(t) + begin, 4 * columns);
  };
  const float4 sums = multiplyPart<kBf16>(
      a, matrix, row, warpId(), warpCount(), prepare,
      [&](int t, unsigned column) { return load4(residualOf(t) + column) * load4(norm + column); });
  float* room = reinterpret_cast<float*>(dynamicShared() + a.floats_at);
  joinWarps(sums, room, warpCount(), 1, op.tokens, [&](int t, int r, float total) {
    if (row + r >= matrix.rows) return;
    *partialOf(a, t, c, (injects ? op.down.rows : row) + r) = total;
  });
}

/** silu(down · N / C), with four floats between the tokens. A thread takes four entries. */
SHARED void findLow(const HyperWindowLaunch& a, float* low) {
  const unsigned rank = a.op.down.rows, streams = a.op.streams;
#pragma unroll 1
  for (unsigned i = 4 * threadIdx.x; i < a.op.tokens * rank; i += 4 * blockDim.x) {
    const unsigned token = i / rank;
    float4 sum{};
#pragma unroll 4
    for (int c = 0; c < streams; ++c) {
      sum = fma4(load4(partialOf(a, token, c, i % rank)), a.inverses[token * streams + c], sum);
    }
    sum = sum * __fdividef(1.0f, streams);
    store4(low + i + 4 * token, sum * quickSigmoid(sum));
  }
}

SHARED void findGains(const HyperWindowLaunch& a) {
  const HyperMixArgs& op = a.op;
  awaitInputs();
  if (threadIdx.x >= op.tokens * op.inject.rows) return;
  const int token = threadIdx.x / op.streams, c = threadIdx.x % op.streams;
  float sum = 0.0f;
#pragma unroll 4
  for (int from = 0; from < op.streams; ++from) {
    const float partial = *partialOf(a, token, from, op.down.rows + c);
    sum = fmaf(partial, a.inverses[token * op.streams + from], sum);
  }
  op.gains[threadIdx.x] = 2.0f * quickSigmoid(__fdividef(sum, op.streams));
}

/**
 * out[t, i] and the gains. Grid: groups of 32 entries i, and a last block that finds the gains.
 * Each stream has two warps, which take the rows of `up` for 16 entries each.
 */
template <bool kBf16>
SHARED void hyperUp(const HyperWindowLaunch& a) {
  __shared__ float gated[kMaxStreams][kMaxWindow][kGroup + 1];
  releaseEarly();
  const HyperMixArgs& op = a.op;
  if (blockIdx.x == gridDim.x - 1) return findGains(a);
  const int first = kGroup * blockIdx.x, c = warpId() / 2, offset = warpId() % 2 * 16;
  const int row = c * op.width + first + offset, rank = op.up.columns;
  float* const low = reinterpret_cast<float*>(dynamicShared() + a.floats_at);

  // A lane ends up with two entries of two tokens. It fetches their N while the others multiply.
  const auto entryOf = [&](int i) { return offset + i / 2 * 8 + mmaGroup(); };
  const auto tokenOf = [&](int i) { return 2 * mmaPlace() + i % 2; };
  const auto columnOf = [&](int i) { return c * op.width + min(first + entryOf(i), op.width - 1); };
  const float gains[2] = {op.norm[columnOf(0)], op.norm[columnOf(2)]};
  float values[4], inverses[2];
  const auto prepare = [&](unsigned, int) {
    awaitInputs();
    UNROLL for (int i = 0; i < 4; ++i) {
      const int token = min(tokenOf(i), op.tokens - 1);
      values[i] = op.residual[token * op.streams * op.width + columnOf(i)];
      inverses[i % 2] = a.inverses[token * op.streams + c];
    }
    findLow(a, low);
    __syncthreads();
  };
  const float4 sums =
      quickSigmoid(multiplyPart<kBf16>(a, op.up, row, 0, 1, prepare, [&](int t, unsigned column) {
        return load4(low + t * (rank + 4) + column);
      }));

  const float gates[4] = {sums.x, sums.y, sums.z, sums.w};
  UNROLL for (int i = 0; i < 4; ++i) {
    gated[c][tokenOf(i)][entryOf(i)] = gates[i] * (values[i] * inverses[i % 2] * gains[i / 2]);
  }
  __syncthreads();
  for (int t = warpId(); t < op.tokens; t += warpCount()) {
    float sum = 0.0f;
#pragma unroll 4
    for (int stream = 0; stream < op.streams; ++stream) sum += gated[stream][t][laneId()];
    const int entry = first + laneId();
    storeActivation(a.out, t, entry, __fdividef(sum, op.streams), entry < op.width);
  }
}

KERNEL(hyper_down, HyperWindowLaunch, kMostThreads, 1) { hyperDown<false>(a); }
KERNEL(hyper_down_bf16, HyperWindowLaunch, kMostThreads, 1) { hyperDown<true>(a); }
KERNEL(hyper_up, HyperWindowLaunch, kMostThreads, 1) { hyperUp<false>(a); }
KERNEL(hyper_up_bf16, HyperWindowLaunch, kMostThreads, 1) { hyperUp<true>(a); }

}  // namespace moraine
