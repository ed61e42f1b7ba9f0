#include "decode_row.h"

#include "../common/formats.h"
#include "range.h"

namespace moraine::cpu {
namespace {

template <class Format>
void decodeBlocks(float* out, const uint8_t* block, int columns) {
  for (float* end = out + columns; out < end; out += Format::kWeights, block += Format::kBytes) {
    _Pragma("GCC unroll 1") for (int n = 0; n < Format::kSlices * Format::kParts; ++n) {
      const int slice = n / Format::kParts, part = n % Format::kParts;
      if constexpr (Format::kIsFloat) {
        out[part] = Format::value(block, part);
      } else {
        const Run run = Format::decode(block, slice, part);
        const auto* codes = reinterpret_cast<const int8_t*>(&run.codes);
        float* weights = out + Format::start(slice, part);
        for (int i = 0; i < 16; ++i) weights[i] = run.scale * codes[i] + run.min;
      }
    }
  }
}

}  // namespace

void decodeRow(float* out, const Matrix& matrix, int row) {
  withFormat(matrix.format, [&]<class Format>(Format) {
    decodeBlocks<Format>(out, rowOf(matrix.data, row, matrix.row_bytes), matrix.columns);
  });
}

}  // namespace moraine::cpu
