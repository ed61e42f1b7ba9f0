#include "driver.h"

#include <stdexcept>

#include "os.h"

namespace moraine::cuda {

Driver load_driver(const std::string& library) {
  void* handle = os::open_library(library);
  os::prefer_low_latency();
  const auto find = [&](const char* symbol) {
    if (void* entry = os::find_symbol(handle, symbol)) return entry;
    throw std::runtime_error(library + " lacks " + symbol + ": install driver 580 or later");
  };

  Driver driver;
#define MORAINE_FIND(name, suffix, ...) \
  driver.name = reinterpret_cast<decltype(driver.name)>(find(#name #suffix));
  MORAINE_CUDA_CALLS(MORAINE_FIND)
#undef MORAINE_FIND
  return driver;
}

}  // namespace moraine::cuda
