#include "os.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>

namespace moraine::cpu {

void readAhead(const void* address, size_t bytes) {
  static const uintptr_t page = sysconf(_SC_PAGESIZE);
  const uintptr_t start = reinterpret_cast<uintptr_t>(address);
  // This is only advice: if it fails, the pages arrive when they are touched.
  madvise(reinterpret_cast<void*>(start - start % page), bytes + start % page, MADV_WILLNEED);
}

int performanceCores() { return 0; }

void nameThisThread(const char* name) { pthread_setname_np(pthread_self(), name); }

}  // namespace moraine::cpu
