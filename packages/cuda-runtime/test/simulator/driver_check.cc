// Compiles only if driver.h agrees with the toolkit's cuda.h.
#include <cuda.h>

#include <string_view>
#include <type_traits>

#include "driver.h"

#if CUDA_VERSION >= 12080
// Drivers before 570 have only the first version of this call, which takes the same parameters.
#undef cuEventElapsedTime
extern "C" decltype(cuEventElapsedTime_v2) cuEventElapsedTime;

namespace moraine::cuda {

// Two types travel alike in a call if they have one size, and point to such types or to void.
template <typename Ours, typename Theirs>
constexpr bool alike() {
  if constexpr (std::is_void_v<Ours>) {
    return true;
  } else if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    return alike<std::remove_pointer_t<Ours>, std::remove_pointer_t<Theirs>>();
  } else {
    return sizeof(Ours) == sizeof(Theirs) && std::is_pointer_v<Ours> == std::is_pointer_v<Theirs> &&
           std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs>;
  }
}

template <typename... Ours, typename... Theirs>
constexpr bool same_call(Result (*)(Ours...), CUresult (*)(Theirs...)) {
  return (alike<Ours, Theirs>() && ...);
}

#define QUOTE(text) #text
#define CHECK(name, suffix, ...)                                 \
  static_assert(std::string_view(QUOTE(name)) == #name #suffix); \
  static_assert(same_call(static_cast<Result (*)(__VA_ARGS__)>(nullptr), decltype(&::name){}));
MORAINE_CUDA_CALLS(CHECK)

static_assert(kSuccess == CUDA_SUCCESS && kInvalidValue == CUDA_ERROR_INVALID_VALUE &&
              kNotReady == CUDA_ERROR_NOT_READY);
static_assert(kRegisterPortableAndMapped ==
              (CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP));
static_assert(kProgrammaticStreamSerialization ==
              CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
static_assert(kParameterEnd == CU_LAUNCH_PARAM_END_AS_INT &&
              kParameterBuffer == CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT &&
              kParameterBufferSize == CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT);

static_assert(sizeof(LaunchAttribute) == sizeof(CUlaunchAttribute));
static_assert(offsetof(LaunchAttribute, value) ==
              offsetof(CUlaunchAttribute, value.programmaticStreamSerializationAllowed));
static_assert(offsetof(LaunchConfig, block) == offsetof(CUlaunchConfig, blockDimX));
static_assert(offsetof(LaunchConfig, shared_bytes) == offsetof(CUlaunchConfig, sharedMemBytes));
static_assert(offsetof(LaunchConfig, stream) == offsetof(CUlaunchConfig, hStream));
static_assert(offsetof(LaunchConfig, attributes) == offsetof(CUlaunchConfig, attrs));
static_assert(offsetof(LaunchConfig, attribute_count) == offsetof(CUlaunchConfig, numAttrs));

// The values that src/cuda passes.
static_assert(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT == 16 &&
              CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT == 17 &&
              CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR == 75 &&
              CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR == 76);
static_assert(CU_STREAM_NON_BLOCKING == 1 && CU_STREAM_CAPTURE_MODE_RELAXED == 2);
static_assert(CU_EVENT_DISABLE_TIMING == 2 && CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES == 8);

}  // namespace moraine::cuda
#endif
