// The part of the CUDA driver's ABI that we use, declared here so that building needs no toolkit.
// Where there is one, test/simulator/driver_check.cc holds every line against cuda.h.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace moraine::cuda {

using Result = int;
using Handle = void*;  // a context, stream, event, module, function or graph
using Address = uint64_t;

inline constexpr Result kSuccess = 0;
inline constexpr Result kInvalidValue = 1;
inline constexpr Result kNotReady = 600;
inline constexpr unsigned kRegisterPortableAndMapped = 0x1 | 0x2;
inline constexpr int kProgrammaticStreamSerialization = 6;
inline constexpr uintptr_t kParameterEnd = 0, kParameterBuffer = 1, kParameterBufferSize = 2;

struct LaunchAttribute {
  int id;
  alignas(8) int value;  // the first bytes of a union of 64
  char rest[60];
};

struct LaunchConfig {
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
  Handle stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

// X(the documented name, the suffix of the symbol that cuda.h gives it, its parameters...)
#define MORAINE_CUDA_CALLS(X)                                           \
  X(cuGetErrorName, , Result, const char**)                             \
  X(cuGetErrorString, , Result, const char**)                           \
  X(cuInit, , unsigned)                                                 \
  X(cuDeviceGetCount, , int*)                                           \
  X(cuDeviceGet, , int*, int)                                           \
  X(cuDeviceGetName, , char*, int, int)                                 \
  X(cuDeviceGetAttribute, , int*, int, int)                             \
  X(cuDevicePrimaryCtxRetain, , Handle*, int)                           \
  X(cuDevicePrimaryCtxRelease, _v2, int)                                \
  X(cuCtxSetCurrent, , Handle)                                          \
  X(cuCtxSynchronize, , void)                                           \
  X(cuMemGetInfo, _v2, size_t*, size_t*)                                \
  X(cuMemAlloc, _v2, Address*, size_t)                                  \
  X(cuMemFree, _v2, Address)                                            \
  X(cuMemHostRegister, _v2, void*, size_t, unsigned)                    \
  X(cuMemHostUnregister, , void*)                                       \
  X(cuMemHostGetDevicePointer, _v2, Address*, void*, unsigned)          \
  X(cuMemcpyAsync, , Address, Address, size_t, Handle)                  \
  X(cuMemcpyHtoDAsync, _v2, Address, const void*, size_t, Handle)       \
  X(cuMemcpyDtoHAsync, _v2, void*, Address, size_t, Handle)             \
  X(cuMemcpyDtoDAsync, _v2, Address, Address, size_t, Handle)           \
  X(cuMemsetD8Async, , Address, unsigned char, size_t, Handle)          \
  X(cuStreamCreate, , Handle*, unsigned)                                \
  X(cuStreamDestroy, _v2, Handle)                                       \
  X(cuStreamWaitEvent, , Handle, Handle, unsigned)                      \
  X(cuEventCreate, , Handle*, unsigned)                                 \
  X(cuEventDestroy, _v2, Handle)                                        \
  X(cuEventRecord, , Handle, Handle)                                    \
  X(cuEventQuery, , Handle)                                             \
  X(cuEventElapsedTime, , float*, Handle, Handle)                       \
  X(cuModuleLoadData, , Handle*, const void*)                           \
  X(cuModuleUnload, , Handle)                                           \
  X(cuModuleGetFunction, , Handle*, Handle, const char*)                \
  X(cuFuncGetParamInfo, , Handle, size_t, size_t*, size_t*)             \
  X(cuFuncSetAttribute, , Handle, int, int)                             \
  X(cuLaunchKernelEx, , const LaunchConfig*, Handle, void**, void**)    \
  X(cuStreamBeginCapture, _v2, Handle, int)                             \
  X(cuStreamEndCapture, , Handle, Handle*)                              \
  X(cuGraphInstantiateWithFlags, , Handle*, Handle, unsigned long long) \
  X(cuGraphUpload, , Handle, Handle)                                    \
  X(cuGraphLaunch, , Handle, Handle)                                    \
  X(cuGraphDestroy, , Handle)                                           \
  X(cuGraphExecDestroy, , Handle)

struct Driver {
#define MORAINE_DECLARE(name, suffix, ...) Result (*name)(__VA_ARGS__);
  MORAINE_CUDA_CALLS(MORAINE_DECLARE)
#undef MORAINE_DECLARE
};

// Throws std::runtime_error if the library is missing or too old.
Driver load_driver(const std::string& library);

}  // namespace moraine::cuda
