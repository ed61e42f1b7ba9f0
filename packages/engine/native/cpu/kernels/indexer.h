// The half of attention that chooses which positions a token sees.
#pragma once

#include "rows.h"

namespace moraine::cpu::MORAINE_SET {

/** The positions that a token attends to, in rising order. */
struct Selection {
  const int* positions;  // null for the first `count`
  int count;

  int at(int i) const { return positions ? positions[i] : i; }
};

/** Stores the keys of the blocks that the call's tokens complete, and remembers their k. */
void storeBlockKeys(const AttentionArgs& args, Team& team);

/** One for each token, in the leader's scratch memory. */
std::span<const Selection> select(const AttentionArgs& args, Team& team, Range tokens);

}  // namespace moraine::cpu::MORAINE_SET
