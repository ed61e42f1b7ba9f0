// The routed experts of a prefill chunk, in BF16 on tensor cores.
// Grid: (tiles of rows, ExpertTiles). A warp takes 32 rows against up to 64 routes. Weights are
// decoded straight into the registers that the tensor cores read: each of a row's four places
// takes one slice, and reads the inputs at that slice's columns.

#include "dequantize.cuh"
#include "mma.cuh"

namespace moraine {

constexpr int kThreads = 128;
constexpr int kRoutes = kLongTileRoutes;
constexpr int kDepth = 256;
constexpr int kResultStride = kThreads + 4;

using Sums = float[2][kRoutes / 8][4];

/** The routes' inputs at 256 columns, in chunks of eight, shuffled to suit every slice shape. */
struct Inputs {
  uint4 chunks[kRoutes][kDepth / 8];

  SHARED uint4& at(int route, int chunk) {
    return chunks[route][chunk ^ (route & 1) ^ (chunk & 8 ? 6 : 0) ^ (chunk & 16 ? 4 : 0)];
  }
};

template <class Format>
SHARED void multiplyDepth(Sums& sums, const Matrix& matrix, int first_row, int depth, int routes,
                          Inputs& inputs) {
  using Runs = FloatRuns<Format>;
  const int end = min(depth + kDepth, matrix.columns);
#pragma unroll 1
  for (int column = depth; column < end; column += 4 * Runs::kSliceWeights) {
    // A place past the row's end decodes the first slice again, against inputs that are zero.
    const unsigned index = column / Runs::kSliceWeights + mmaPlace();
    const unsigned stored = index * Runs::kSliceWeights < end ? index : 0;
    UNROLL for (int part = 0; part < Runs::kParts; ++part) {
      uint32_t weights[4][8];
      UNROLL for (int r = 0; r < 4; ++r) {
        const int row = min(first_row + 8 * r + mmaGroup(), matrix.rows - 1);
        float values[16];
        Runs::decode(values, matrix.data + row * matrix.row_bytes, matrix.columns, stored, part);
        UNROLL for (int i = 0; i < 8; ++i) weights[r][i] =
            packBf16(values[2 * i], values[2 * i + 1]);
      }
      const int chunk = Runs::start(index, part) % kDepth / 8;
      UNROLL for (int n = 0; n < kRoutes / 8; ++n) {
        if (n % 2 == 0 && 8 * n >= routes) break;
        const uint4 low = inputs.at(8 * n + mmaGroup(), chunk);
        const uint4 high = inputs.at(8 * n + mmaGroup(), chunk + 1);
        const uint32_t x[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
        UNROLL for (int i = 0; i < 8; i += 2) {
          UNROLL for (int m = 0; m < 2; ++m) {
            const uint32_t (&upper)[8] = weights[2 * m], (&lower)[8] = weights[2 * m + 1];
            mmaBf16(sums[m][n], {upper[i], lower[i], upper[i + 1], lower[i + 1]}, x[i], x[i + 1]);
          }
        }
      }
    }
  }
}

/**
 * Multiplies each warp's 32 rows, from `first_row`, with the tile's inputs: row `inputRow(route)`
 * of x. Returns results[route][32 * warp + row] in shared memory, kResultStride to a route.
 */
template <class InputRow>
SHARED const float* multiply(const ExpertTile& tile, const ExpertPart& part, int first_row,
                             const uint16_t* x, InputRow inputRow) {
  __shared__ int input_rows[kRoutes];
  Matrix matrix = part.matrix;
  matrix.data = tile.block + part.offset;
  if (threadIdx.x < kRoutes) input_rows[threadIdx.x] = inputRow(min(threadIdx.x, tile.count - 1));
  if (laneId() == 0 && first_row < matrix.rows) {
    prefetch(matrix.data + first_row * matrix.row_bytes,
             min(32, matrix.rows - first_row) * matrix.row_bytes);
  }
  __syncthreads();

  Inputs* inputs = dynamicShared<Inputs>();
  const auto load = [&](int depth) {
    const int column = depth + 8 * laneId();
    const bool present = column < matrix.columns;
    for (int route = warpId(); route < tile.count; route += kThreads / 32) {
      copyAsync(&inputs[depth / kDepth % 2].at(route, laneId()),
                rowOf(x, input_rows[route], matrix.columns) + (present ? column : 0), present);
    }
    closeCopyGroup();
  };
  load(0);
  Sums sums = {};
  for (int depth = 0; depth < matrix.columns; depth += kDepth) {
    awaitCopyGroups<0>();
    if (depth + kDepth < matrix.columns) load(depth + kDepth);
    withFormat(matrix.format, [&]<class Format>(Format) {
      multiplyDepth<Format>(sums, matrix, first_row, depth, tile.count, inputs[depth / kDepth % 2]);
    });
  }

  __syncthreads();
  float* results = dynamicShared<float>();
  UNROLL for (int n = 0; n < kRoutes / 8; ++n) {
    UNROLL for (int i = 0; i < 8; ++i) {
      const int route = 8 * n + 2 * mmaPlace() + i % 2, row = i / 2 * 8 + mmaGroup();
      results[route * kResultStride + 32 * warpId() + row] = sums[i / 4][n][i % 4];
    }
  }
  __syncthreads();
  return results;
}

/** hidden = silu(gate · x) * (up · x), 64 rows to a block: two warps for each matrix. */
KERNEL(experts_up_prefill, ExpertsPrefillLaunch, kThreads, 3) {
  awaitInputs();
  const ExpertBank& bank = a.op.bank;
  const ExpertTile tile = a.tiles[blockIdx.y];
  const int first_row = 64 * blockIdx.x, rows = bank.gate.matrix.rows;
  const float* results =
      multiply(tile, warpId() < 2 ? bank.gate : bank.up, first_row + warpId() % 2 * 32, a.x,
               [&](int route) { return a.order[tile.first + route] / a.op.used; });
  const int row = threadIdx.x % 16 * 4;
  if (first_row + row >= rows) return;
  for (int route = threadIdx.x / 16; route < tile.count; route += kThreads / 16) {
    const float4 gate = load4(results + route * kResultStride + row);
    const float4 up = load4(results + route * kResultStride + 64 + row);
    storeBf16(rowOf(a.hidden, tile.first + route, rows) + first_row + row,
              float4{silu(gate.x), silu(gate.y), silu(gate.z), silu(gate.w)} * up);
  }
}

/** outputs = down · hidden, 128 rows to a block. */
KERNEL(experts_down_prefill, ExpertsPrefillLaunch, kThreads, 3) {
  awaitInputs();
  const ExpertTile tile = a.tiles[blockIdx.y];
  const int first_row = kThreads * blockIdx.x, rows = a.op.bank.down.matrix.rows;
  const float* results = multiply(tile, a.op.bank.down, first_row + 32 * warpId(), a.hidden,
                                  [&](int route) { return tile.first + route; });
  const int row = 4 * laneId();
  if (first_row + row >= rows) return;
#pragma unroll 4
  for (int route = warpId(); route < tile.count; route += kThreads / 32) {
    storeBf16(rowOf(a.outputs, a.order[tile.first + route], rows) + first_row + row,
              load4(results + route * kResultStride + row));
  }
}

}  // namespace moraine
