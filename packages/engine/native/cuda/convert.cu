// Matrices and activations from one format to another.

#include "dequantize.cuh"

namespace moraine {

/** EmbedArgs. Grid: a thread for each 16 columns of each row. */
KERNEL(embed, EmbedArgs, 256) {
  const Matrix& table = a.table;
  const unsigned runs = ceilDiv(table.columns, 16), thread = threadInGrid();
  const unsigned row = thread / runs, run = thread % runs;
  awaitInputs();
  if (row >= table.rows) return;
  float v[16];
  int start = 0;
  withFormat(table.format, [&]<class Format>(Format) {
    using Runs = FloatRuns<Format>;
    const int index = run / Runs::kParts, part = run % Runs::kParts;
    Runs::decode(v, rowOf(table.data, row, table.row_bytes), table.columns, index, part);
    start = Runs::start(index, part);
  });
#pragma unroll 1
  for (int c = 0; c < a.copies; ++c) {
    float* out = rowOf(a.out, row * a.copies + c, table.columns) + start;
    UNROLL for (int i = 0; i < 16; i += 4) {
      if (start + i < table.columns)
        store4(out + i, float4{v[i], v[i + 1], v[i + 2], v[i + 3]} * a.scale);
    }
  }
}

/** Any matrix as BF16. Grid: a thread for each 64 columns of each row. */
KERNEL(weights_to_bf16, ConvertArgs, 256) {
  awaitInputs();
  forEachEight(a.matrix, [&](size_t row, int column, float4 low, float4 high) {
    rowOf(reinterpret_cast<uint4*>(a.out), row, a.matrix.columns / 8)[column / 8] =
        packEight(low, high);
  });
}

/** An F32 matrix as BF16. Grid: a thread for each eight entries. */
KERNEL(floats_to_bf16, ConvertArgs, 256) {
  awaitInputs();
  const size_t i = threadInGrid();
  if (8 * i >= static_cast<size_t>(a.matrix.rows) * a.matrix.columns) return;
  const float4* floats = reinterpret_cast<const float4*>(a.matrix.data);
  reinterpret_cast<uint4*>(a.out)[i] = packEight(floats[2 * i], floats[2 * i + 1]);
}

/** A float matrix as Q8_0, by the rule for files. Grid: a thread for each block of 32. */
KERNEL(weights_to_q8, ConvertArgs, 256) {
  awaitInputs();
  const size_t block = threadInGrid();
  if (32 * block >= static_cast<size_t>(a.matrix.rows) * a.matrix.columns) return;
  float values[32] = {}, largest = 0.0f;
  withFormat(a.matrix.format, [&]<class Format>(Format) {
    if constexpr (Format::kIsFloat) {
      UNROLL for (int i = 0; i < 32; ++i) {
        values[i] = Format::value(a.matrix.data + (4 * block + i / 8) * Format::kBytes, i % 8);
        largest = maxOrNan(largest, fabsf(values[i]));
      }
    }
  });
  const float scale = largest / 127.0f, inverse = scale != 0.0f ? 1.0f / scale : 0.0f;
  uint8_t* out = a.out + block * Q8_0::kBytes;
  *reinterpret_cast<__half*>(out) = __float2half_rn(scale);
  UNROLL for (int i = 0; i < 32; ++i) out[2 + i] = static_cast<int>(roundf(values[i] * inverse));
}

}  // namespace moraine
