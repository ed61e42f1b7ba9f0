// Work on large runs of RAM, shared among threads. These calls block: run them off the event loop.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace moraine::bulk {

struct Copy {
  char* target;
  const char* source;
  size_t bytes;
};

// Sources may be mapped files. In the `background`, each piece lets urgent copies go first.
void copy(const std::vector<Copy>& copies, size_t threads, bool background);
void touch(std::span<char> range, size_t threads);

}  // namespace moraine::bulk
