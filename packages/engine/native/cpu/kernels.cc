#include "kernels.h"

namespace moraine::cpu {

#define MORAINE_DECLARE(set)     \
  namespace set {                \
  extern const Kernels kKernels; \
  }
MORAINE_DECLARE(portable)
MORAINE_DECLARE(avx2)
MORAINE_DECLARE(avxvnni)
MORAINE_DECLARE(avx512)
MORAINE_DECLARE(avx512vnni)
#undef MORAINE_DECLARE

std::vector<const Kernels*> supportedKernels() {
  std::vector<const Kernels*> sets;
#ifdef __x86_64__
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                        __builtin_cpu_supports("f16c");
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  if (has_avx512 && __builtin_cpu_supports("avx512vnni")) sets.push_back(&avx512vnni::kKernels);
  if (has_avx512) sets.push_back(&avx512::kKernels);
  if (has_avx2 && __builtin_cpu_supports("avxvnni")) sets.push_back(&avxvnni::kKernels);
  if (has_avx2) sets.push_back(&avx2::kKernels);
#endif
  sets.push_back(&portable::kKernels);
  return sets;
}

}  // namespace moraine::cpu
