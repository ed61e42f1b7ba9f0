// What the CPU engine asks of the operating system.
#pragma once

#include <cstddef>

namespace moraine::cpu {

/** Starts reading the mapped pages of these bytes, and does not wait for them. */
void readAhead(const void* address, size_t bytes);

/** For profilers and `top`. */
void nameThisThread(const char* name);

}  // namespace moraine::cpu
