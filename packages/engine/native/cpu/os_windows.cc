#include <windows.h>

#include <map>
#include <vector>

#include "os.h"

namespace moraine::cpu {

void readAhead(const void* address, size_t bytes) {
  WIN32_MEMORY_RANGE_ENTRY range{const_cast<void*>(address), bytes};
  // This is only advice: if it fails, the pages arrive when they are touched.
  PrefetchVirtualMemory(GetCurrentProcess(), 1, &range, 0);
}

int performanceCores() {
  using Core = SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX;
  DWORD bytes = 0;
  GetLogicalProcessorInformationEx(RelationProcessorCore, nullptr, &bytes);
  std::vector<char> list(bytes);
  const auto coreAt = [&](DWORD offset) { return reinterpret_cast<Core*>(list.data() + offset); };
  if (!GetLogicalProcessorInformationEx(RelationProcessorCore, coreAt(0), &bytes)) return 0;
  std::map<int, int> counts;
  for (DWORD at = 0; at < bytes; at += coreAt(at)->Size) {
    // The second byte is EfficiencyClass, which older headers leave unnamed. Faster is higher.
    ++counts[reinterpret_cast<const BYTE*>(&coreAt(at)->Processor)[1]];
  }
  return counts.empty() ? 0 : counts.rbegin()->second;
}

void nameThisThread(const char*) {}

}  // namespace moraine::cpu
