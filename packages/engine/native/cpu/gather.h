// Copies scattered rows out of a mapped table, most of which may not be in memory.
#pragma once

#include <cstdint>
#include <cstring>
#include <vector>

#include "os.h"
#include "team.h"

namespace moraine::cpu {

/** The cold rows are asked for before any is touched, so that the disk reads them side by side. */
struct Gather {
  uint8_t* target;
  const uint8_t* table;
  size_t row_bytes;
  std::vector<uint64_t> rows;
  std::vector<uint64_t> cold;

  void run() const {
    if (cold.size() > 1) request({0, static_cast<int>(cold.size())});
    copy({0, static_cast<int>(rows.size())});
  }

  void run(Team& team) const {
    constexpr int kRows = 64;
    team.split(cold.size(), kRows, [&](Range range, Scratch&) { request(range); });
    team.split(rows.size(), kRows, [&](Range range, Scratch&) { copy(range); });
  }

  void request(Range range) const {
    for (int i = range.begin; i < range.end; ++i) {
      readAhead(rowOf(table, cold[i], row_bytes), row_bytes);
    }
  }

  void copy(Range range) const {
    for (int i = range.begin; i < range.end; ++i) {
      memcpy(rowOf(target, i, row_bytes), rowOf(table, rows[i], row_bytes), row_bytes);
    }
  }
};

}  // namespace moraine::cpu
