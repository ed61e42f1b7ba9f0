// How threads and kernels cooperate: overlapped launches, reductions and asynchronous loads.
#pragma once

#include <cuda_bf16.h>

#include "../common/exact.h"
#include "launch_args.h"

#define KERNEL(name, Args, ...) \
  extern "C" __global__ void __launch_bounds__(__VA_ARGS__) name(const __grid_constant__ Args a)

namespace moraine {

constexpr uint32_t kAllLanes = 0xffffffff;

SHARED int laneId() { return threadIdx.x % 32; }
SHARED int warpId() { return threadIdx.x / 32; }
SHARED int warpCount() { return blockDim.x / 32; }
SHARED int ceilDiv(int a, int b) { return (a + b - 1) / b; }
SHARED size_t threadInGrid() { return size_t{blockIdx.x} * blockDim.x + threadIdx.x; }

template <class T = uint8_t>
SHARED T* dynamicShared() {
  extern __shared__ __align__(128) uint4 dynamic_shared[];
  return reinterpret_cast<T*>(dynamic_shared);
}

template <class T>
SHARED T* rowOf(T* rows, size_t row, int width) {
  return rows + row * width;
}

SHARED void awaitPreviousKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

SHARED void releaseNextKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/**
 * Every kernel calls this before it touches the previous kernel's data. A kernel starts once the
 * previous one has got this far, so code above the call may use what is two kernels old.
 */
SHARED void awaitInputs() {
  awaitPreviousKernel();
  releaseNextKernel();
}

/**
 * Lets the next kernel start one kernel sooner, so that its weights are there when a short kernel
 * ends. It is for kernels whose successors read nothing but weights before they wait.
 */
SHARED void releaseEarly() { releaseNextKernel(); }

SHARED uint64_t nanoseconds() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

/** Asks for a range to be brought into L2. One thread calls it. */
SHARED void prefetch([[maybe_unused]] const void* data, [[maybe_unused]] int bytes) {
#if __CUDA_ARCH__ >= 900
  const uintptr_t start = reinterpret_cast<uintptr_t>(data) & ~uintptr_t{15};
  if (bytes >= 16) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start), "r"(bytes & ~15));
  }
#endif
}

SHARED void prefetchLine(const void* p) { asm volatile("prefetch.global.L2 [%0];" ::"l"(p)); }

/** The same for every card, by all of a warp's lanes. */
SHARED void prefetchAsWarp(const uint8_t* data, int bytes) {
#if __CUDA_ARCH__ >= 900
  if (laneId() == 0) prefetch(data, bytes);
#else
#pragma unroll 2
  for (int i = 128 * laneId(); i < bytes; i += 128 * 32) prefetchLine(data + i);
#endif
}

SHARED uint32_t sharedAddress(const void* p) { return __cvta_generic_to_shared(p); }

/**
 * The same value, by way of a shuffle. That keeps it in a register, where the compiler would work
 * it out anew in each round of a loop.
 */
SHARED unsigned held(unsigned value) { return __shfl_xor_sync(kAllLanes, value, 0); }

/** For a pointer to shared memory. */
template <class T>
SHARED T* held(T* p) {
  return static_cast<T*>(__cvta_shared_to_generic(held(sharedAddress(p))));
}

/** Starts a copy of 16 bytes to shared memory, or of zeros if not `present`. */
SHARED void copyAsync(void* target, const void* source, bool present = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(sharedAddress(target)),
               "l"(source), "r"(present ? 16 : 0));
}

SHARED void copyAsyncFloat(float* target, const float* source) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(sharedAddress(target)),
               "l"(source));
}

SHARED void closeCopyGroup() { asm volatile("cp.async.commit_group;"); }

/** Waits for all but the latest kOpen groups of this thread's copies. */
template <int kOpen>
SHARED void awaitOwnCopyGroups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kOpen) : "memory");
}

/** The same, as a block. */
template <int kOpen>
SHARED void awaitCopyGroups() {
  awaitOwnCopyGroups<kOpen>();
  __syncthreads();
}

/** The sum over each `lanes` neighbours, a power of two, as a tree of neighbours. */
SHARED float laneSum(float value, int lanes = 32) {
  UNROLL for (int step = 1; step < 32; step *= 2) {
    if (step < lanes) value += __shfl_xor_sync(kAllLanes, value, step);
  }
  return value;
}

SHARED float blockSum(float value) {
  __shared__ float sums[32];
  value = laneSum(value);
  __syncthreads();
  if (laneId() == 0) sums[warpId()] = value;
  __syncthreads();
  return laneSum(laneId() < warpCount() ? sums[laneId()] : 0.0f);
}

/** The sum of `value` over the block's earlier threads. */
SHARED int blockPrefix(int value) {
  __shared__ int sums[32];
  int running = value;
  UNROLL for (int step = 1; step < 32; step *= 2) {
    const int below = __shfl_up_sync(kAllLanes, running, step);
    if (laneId() >= step) running += below;
  }
  __syncthreads();
  if (laneId() == 31) sums[warpId()] = running;
  __syncthreads();
  return running - value + __reduce_add_sync(kAllLanes, laneId() < warpId() ? sums[laneId()] : 0);
}

/** An integer in the order of the floats. A GPU's sums give one NaN, which comes out largest. */
SHARED uint32_t orderedKey(float value) {
  const uint32_t bits = __float_as_uint(value + 0.0f);
  return bits >> 31 ? ~bits : bits | 0x80000000;
}

SHARED float valueOfKey(uint32_t key) { return floatFromBits(key >> 31 ? key ^ 0x80000000 : ~key); }

constexpr float kLog2E = 1.44269504f;

/** One instruction each. Numbers too small to be normal count as zero. */
SHARED float quickExp2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

SHARED float quickInverse(float x) {
  float inverse;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(x));
  return inverse;
}

/** Far shorter than exact.h's, for what the CPU need not repeat to the bit. */
SHARED float quickSigmoid(float x) { return quickInverse(1.0f + quickExp2(-kLog2E * x)); }
SHARED float quickSilu(float x) { return x * quickSigmoid(x); }
SHARED float4 quickSigmoid(float4 x) {
  return {quickSigmoid(x.x), quickSigmoid(x.y), quickSigmoid(x.z), quickSigmoid(x.w)};
}

SHARED float4 load4(const float* p) { return *reinterpret_cast<const float4*>(p); }
SHARED void store4(float* p, float4 value) { *reinterpret_cast<float4*>(p) = value; }
SHARED float4 operator*(float4 a, float4 b) { return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w}; }
SHARED float4 operator*(float4 a, float b) { return {a.x * b, a.y * b, a.z * b, a.w * b}; }
SHARED float4 fma4(float4 a, float b, float4 c) {
  return {fmaf(a.x, b, c.x), fmaf(a.y, b, c.y), fmaf(a.z, b, c.z), fmaf(a.w, b, c.w)};
}
SHARED float dot4(float4 a, float4 b, float sum = 0.0f) {
  return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

SHARED uint32_t packBf16(float low, float high) {
  const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
  return *reinterpret_cast<const uint32_t*>(&pair);
}

SHARED uint32_t packHalves(float low, float high) {
  const __half2 pair = __floats2half2_rn(low, high);
  return *reinterpret_cast<const uint32_t*>(&pair);
}

SHARED uint4 packEight(float4 low, float4 high) {
  return {packBf16(low.x, low.y), packBf16(low.z, low.w), packBf16(high.x, high.y),
          packBf16(high.z, high.w)};
}

SHARED void storeBf16(uint16_t* p, float4 v) {
  *reinterpret_cast<uint2*>(p) = {packBf16(v.x, v.y), packBf16(v.z, v.w)};
}

SHARED float4 unpackBf16(uint2 pairs) {
  return {floatFromBits(pairs.x << 16), floatFromBits(pairs.x & 0xffff0000),
          floatFromBits(pairs.y << 16), floatFromBits(pairs.y & 0xffff0000)};
}

SHARED float4 loadBf16(const uint16_t* p) { return unpackBf16(*reinterpret_cast<const uint2*>(p)); }

/** 1 / sqrt(mean(x²) + epsilon), by the whole block. */
SHARED float inverseRms(const float* x, int width, float epsilon) {
  float squares = 0.0f;
  for (int first = 4 * threadIdx.x; first < width; first += 16 * blockDim.x) {
    float4 values[4];
    UNROLL for (int j = 0; j < 4; ++j) {
      const int i = first + 4 * j * blockDim.x;
      values[j] = i < width ? load4(x + i) : float4{};
    }
    UNROLL for (const float4& value : values) squares = dot4(value, value, squares);
  }
  squares = blockSum(squares);
  return rsqrtf(squares / width + epsilon) + nanUnlessFinite(squares);
}

SHARED float gainOf(const Residual& residual, int stream) {
  return residual.gains ? residual.gains[stream] : residual.scale;
}

/** For a thread that alone adds there. Unlike a load, this does not wait for the old value. */
SHARED void addAlone(float* target, float value) { atomicAdd(target, value); }

/** Adds four entries of a token's output to every stream. */
SHARED void addToResidual(const Residual& residual, int width, int token, int i, float4 y) {
#pragma unroll 4
  for (int c = 0; c < residual.streams; ++c) {
    const int stream = token * residual.streams + c;
    float* entries = rowOf(residual.data, stream, width) + i;
    store4(entries, fma4(y, gainOf(residual, stream), load4(entries)));
  }
}

/** The row of the token at `place`, or of one `back` positions before it. */
SHARED float* historyRow(const History& history, const Place& place, int width, int back = 0) {
  return rowOf(ownState(history.rows, place), (place.position - back) % history.length, width);
}

}  // namespace moraine
