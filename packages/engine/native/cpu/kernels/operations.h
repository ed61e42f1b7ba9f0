// One function for each operation of ops.h, experts.h and pictures.h.
#pragma once

#include "matrix.h"

namespace moraine::cpu::MORAINE_SET {

/** Long calls are cut into batches of this many tokens, which bounds their scratch memory. */
constexpr int kBatchTokens = 256;

#define MORAINE_DECLARE(Name) void run(const Name##Args& args, Team& team);
MORAINE_OPERATIONS(MORAINE_DECLARE)
#undef MORAINE_DECLARE

/** See kernels.h. */
void activate(const Expert& expert, Range rows, Uses gates, Uses ups, Order order);

}  // namespace moraine::cpu::MORAINE_SET
