// A row of weights as floats, by the shared decoders.
#pragma once

#include "../common/ops.h"

namespace moraine::cpu {

void decodeRow(float* out, const Matrix& matrix, int row);

}  // namespace moraine::cpu
