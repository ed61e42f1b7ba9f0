// What the CPU engine asks of the operating system.
#pragma once

#include <cstddef>

namespace moraine::cpu {

/** Starts reading the mapped pages of these bytes, and does not wait for them. */
void readAhead(const void* address, size_t bytes);

/** The physical cores of the fastest kind. 0 on Linux, where src/plan/machine.ts reads /sys. */
int performanceCores();

/** For profilers and `top`. */
void nameThisThread(const char* name);

}  // namespace moraine::cpu
