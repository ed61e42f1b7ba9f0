// Reads many small runs of a mapped file without touching its pages.
#pragma once

#include <cstdint>
#include <vector>

#include "team.h"

namespace moraine::cpu {

/** `Device.copyFunction` of cuda-runtime. It returns null, or an error's message. */
using CopyFunction = const char* (*)(void* target, const void* source, size_t bytes);

struct FileRead {
  uint8_t* target;
  const uint8_t* source;
  size_t bytes;
};

/** All sources lie in one file. Throws std::runtime_error if a read fails. */
void readScattered(std::vector<FileRead> reads, CopyFunction copy, Team& team);

}  // namespace moraine::cpu
