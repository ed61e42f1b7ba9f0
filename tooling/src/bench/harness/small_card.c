// A CUDA driver that makes a large card stand in for a small one, for one process. It forwards every
// call, and changes no setting of the card. profiles.ts builds it, and sets:
//
//   SMALL_CARD_MULTIPROCESSORS   how many the process's work runs on
//   SMALL_CARD_CAPABILITY        what the card says it is, such as 86
//   SMALL_CARD_KERNELS           a folder of replacements for fatbins, each named by its size
//
// Moraine loads it as its driver. A program on the CUDA runtime, such as llama.cpp, preloads it.
#define _GNU_SOURCE
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { kSharedBytes = 99 * 1024 };

static void* driver(const char* name) { return dlsym(dlopen("libcuda.so.1", RTLD_NOW), name); }

static int multiprocessors(void) { return atoi(getenv("SMALL_CARD_MULTIPROCESSORS")); }

/** A green context over that many multiprocessors. A stand-in that cannot have one must not run. */
static CUgreenCtx share(void) {
  static CUgreenCtx context;
  CUdevResource all, own;
  CUdevResourceDesc wanted;
  unsigned count = 1;
  if (context) return context;
  if (cuInit(0) || cuDeviceGetDevResource(0, &all, CU_DEV_RESOURCE_TYPE_SM) ||
      cuDevSmResourceSplitByCount(&own, &count, &all, NULL, 0, multiprocessors()) ||
      own.sm.smCount != (unsigned)multiprocessors() || cuDevResourceGenerateDesc(&wanted, &own, 1) ||
      cuGreenCtxCreate(&context, wanted, 0, CU_GREEN_CTX_DEFAULT_STREAM)) {
    fprintf(stderr, "error: the card cannot set %d multiprocessors apart\n", multiprocessors());
    exit(1);
  }
  return context;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  CUresult (*retain)(CUcontext*, CUdevice) = driver("cuDevicePrimaryCtxRetain");
  const CUresult result = retain(context, device);
  return result ? result : cuCtxFromGreenCtx(context, share());
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  CUresult (*ask)(int*, CUdevice_attribute, CUdevice) = driver("cuDeviceGetAttribute");
  const CUresult result = ask(value, attribute, device);
  const int capability = atoi(getenv("SMALL_CARD_CAPABILITY"));
  if (attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) *value = multiprocessors();
  if (attribute == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) *value = kSharedBytes;
  if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) *value = capability / 10;
  if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) *value = capability % 10;
  return result;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  CUresult (*load)(CUmodule*, const void*) = driver("cuModuleLoadData");
  const char* folder = getenv("SMALL_CARD_KERNELS");
  if (!folder) return load(module, image);
  // A fatbin's header of 16 bytes ends with the size of the rest.
  char path[4096];
  snprintf(path, sizeof path, "%s/%lu.cubin", folder, 16 + ((const uint64_t*)image)[1]);
  return cuModuleLoad(module, path);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  (void)flags;
  const CUresult failed = cuGreenCtxStreamCreate(stream, share(), CU_STREAM_NON_BLOCKING, 0);
  return failed ? cudaErrorInitializationError : cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp* properties, int device) {
  cudaError_t (*ask)(struct cudaDeviceProp*, int) = dlsym(RTLD_NEXT, "cudaGetDeviceProperties");
  const cudaError_t result = ask(properties, device);
  properties->multiProcessorCount = multiprocessors();
  return result;
}
