// HyperMixArgs for a decode window and any format, in two kernels. The norm's division is left for
// the second, so that the first need not wait for a sum of squares. Both are over in a few hundred
// instructions, so they choose their format's code before they wait.

#include "hyper_partials.cuh"
#include "row_dot.cuh"

namespace moraine {

constexpr int kDownThreads = 32 * 12;
constexpr int kUpThreads = 32 * 16;
constexpr int kMostUpRows = kUpThreads / 4;

SHARED void findInverse(const HyperWindowLaunch& a, int token, int c) {
  const HyperMixArgs& op = a.op;
  awaitInputs();
  if (token >= op.tokens) return;
  const float* stream = rowOf(op.residual, token * op.streams + c, op.width);
  const float inverse = inverseRms(stream, op.width, op.epsilon);
  if (threadIdx.x == 0) *inverseOf(a, token, c) = inverse;
}

/**
 * partials[t, c, r] = (row r of down, then of inject)_c · (residual[t, c] * norm_c).
 * Grid: (kTokens + groups of rows, token tiles, streams), a warp to a row. The first blocks find
 * the inverses.
 */
template <int kTokens>
SHARED void hyperDown(const HyperWindowLaunch& a) {
  const HyperMixArgs& op = a.op;
  const int first_token = blockIdx.y * kTokens, tokens = min(kTokens, op.tokens - first_token);
  const int c = blockIdx.z;
  if (blockIdx.x < kTokens) return findInverse(a, first_token + blockIdx.x, c);

  const int group = blockIdx.x - kTokens, down_groups = ceilDiv(op.down.rows, a.down_rows);
  const bool injects = group >= down_groups;
  const Matrix matrix = injects ? op.inject : op.down;
  const int row = (injects ? group - down_groups : group) * a.down_rows + warpId();
  const bool has_row = warpId() < a.down_rows && row < matrix.rows;
  const int bytes = matrix.row_bytes / op.streams, r = (injects ? op.down.rows : 0) + row;
  uint8_t* room =
      dynamicShared() + stagedBytes(matrix, op.width, kTokens) + warpId() * loadedBytes(bytes);
  Loader loader;
  const uint8_t* weights = room;
  if (has_row) weights = loader.load(room, rowOf(matrix, row) + c * bytes, bytes);
  loader.close();
  const float* norm = rowOf(op.norm, c, op.width);
  if (threadIdx.x == 0 && group == 0) prefetch(norm, 4 * op.width);
  const float* residual = rowOf(op.residual, first_token * op.streams + c, op.width);

  withFormat(matrix.format, [&]<class Format>(Format) {
    const StagedInput<Format, kTokens> input(op.width);
    awaitInputs();
    input.stage([&](int t, int column) {
      const float* stream = residual + min(t, tokens - 1) * op.streams * op.width;
      return load4(stream + column) * load4(norm + column);
    });
    __syncthreads();
    if (!has_row) return;
    loader.await();
    float results[kTokens];
    rowDot(results, weights, Team{32}, input);
    if (laneId() > 0) return;
    UNROLL for (int t = 0; t < kTokens; ++t) {
      if (t < tokens) *partialOf(a, first_token + t, c, r) = results[t];
    }
  });
}

SHARED void findGains(const HyperWindowLaunch& a, int first_token, int tokens) {
  const HyperMixArgs& op = a.op;
  const int token = first_token + threadIdx.x / op.streams, c = threadIdx.x % op.streams;
  awaitInputs();
  if (threadIdx.x >= tokens * op.inject.rows) return;
  float sum[1];
  joinStreams(sum, a, token, op.down.rows + c);
  storeGain(op, token, c, sum[0]);
}

/** Stages silu(down · N / C). `share` is 1 / C. */
template <class Format, int kTokens>
SHARED void stageLow(const StagedInput<Format, kTokens>& input, const HyperWindowLaunch& a,
                     int first_token, float share) {
#pragma unroll 1
  for (int r = threadIdx.x; r < a.op.down.rows; r += blockDim.x) {
    float sums[kTokens];
    joinStreams(sums, a, first_token, r);
    UNROLL for (int t = 0; t < kTokens; ++t) input.put(t, r, quickSilu(share * sums[t]));
  }
}

/** Writes the mean of the streams' `entries` gated entries, from entry `first`. */
template <int kTokens>
SHARED void storeMean(const float (&gated)[kTokens][kMostUpRows], const HyperWindowLaunch& a,
                      int first_token, int first, int entries, float share) {
  const HyperMixArgs& op = a.op;
  const int t = warpId() % kTokens, token = first_token + t;
  const int i = warpId() / kTokens * 32 + laneId();
  if (token >= op.tokens || i >= min(entries, op.width - first)) return;
  float sum = 0.0f;
#pragma unroll 4
  for (int c = 0; c < op.streams; ++c) sum += gated[t][c * entries + i];
  storeActivation(a.out, token, first + i, share * sum);
}

/**
 * out[t, i] and the gains. Grid: (1 + groups of entries i, token tiles). The first block finds the
 * gains. In the others, a warp takes the rows of `up` for some entries of one stream.
 */
template <int kTokens>
SHARED void hyperUp(const HyperWindowLaunch& a) {
  __shared__ float gated[kTokens][kMostUpRows];
  releaseEarly();
  const HyperMixArgs& op = a.op;
  const int first_token = blockIdx.y * kTokens, tokens = min(kTokens, op.tokens - first_token);
  if (blockIdx.x == 0) return findGains(a, first_token, tokens);

  const Team team{a.up_lanes};
  const int rank = op.down.rows, row_bytes = op.up.row_bytes, warp_rows = team.rows;
  const int entries = warpCount() / op.streams * warp_rows, first = (blockIdx.x - 1) * entries;
  const int c = warpId() % op.streams, offset = warpId() / op.streams * warp_rows;
  const int rows = offset < entries ? min(warp_rows, op.width - first - offset) : 0;
  const int first_row = c * op.width + first + offset, own = min(int(team.row), rows - 1);
  const int row = rows > 0 ? first_row + own : 0;
  uint8_t* room = dynamicShared() + stagedBytes(op.up, rank, kTokens) +
                  warpId() * loadedBytes(warp_rows * row_bytes);
  Loader loader;
  const uint8_t* weights = room;
  if (rows > 0)
    weights = loader.load(room, rowOf(op.up, first_row), rows * row_bytes) + own * row_bytes;
  loader.close();
  const float gain = op.norm[row], share = 1.0f / op.streams;

  withFormat(op.up.format, [&]<class Format>(Format) {
    const StagedInput<Format, kTokens> input(rank);
    awaitInputs();
    float values[kTokens], inverses[kTokens];
    UNROLL for (int t = 0; t < kTokens; ++t) {
      values[t] = op.residual[(first_token + min(t, tokens - 1)) * op.streams * op.width + row];
      inverses[t] = *inverseOf(a, first_token + t, c);
    }
    stageLow(input, a, first_token, share);
    __syncthreads();
    if (rows > 0) {
      loader.await();
      float results[kTokens];
      rowDot(results, weights, team, input);
      UNROLL for (int t = 0; t < kTokens; ++t) {
        const float entry = quickSigmoid(results[t]) * (values[t] * inverses[t] * gain);
        if (team.member == 0) gated[t][c * entries + offset + team.row] = entry;
      }
    }
    __syncthreads();
    storeMean(gated, a, first_token, first, entries, share);
  });
}

KERNEL(hyper_down_1, HyperWindowLaunch, kDownThreads, 3) { hyperDown<1>(a); }
KERNEL(hyper_down_4, HyperWindowLaunch, kDownThreads, 2) { hyperDown<4>(a); }
KERNEL(hyper_up_1, HyperWindowLaunch, kUpThreads, 3) { hyperUp<1>(a); }
KERNEL(hyper_up_4, HyperWindowLaunch, kUpThreads, 2) { hyperUp<4>(a); }

}  // namespace moraine
