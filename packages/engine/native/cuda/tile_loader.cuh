// Brings a block's weights to shared memory in the background. All of a block's threads make the
// same calls: any loads, `close`, then `await` at least once, which is also a barrier of the block.
#pragma once

#include "threads.cuh"

namespace moraine {

/** The shared memory that a load takes for so many bytes, whatever their alignment. */
SHARED int loadedBytes(int bytes) { return (bytes + 31) & ~15; }

template <class Copier>
struct Loader : Copier {
  /** Gives the bytes' place in shared memory, where they keep their alignment. */
  SHARED const uint8_t* load(uint8_t* shared, const uint8_t* source, int bytes) const {
    const int skew = reinterpret_cast<uintptr_t>(source) % 16;
    Copier::copy(shared, source - skew, (skew + bytes + 15) & ~15);
    return shared + skew;
  }
};

/** The block's own threads copy. Over PCIe this is much faster than the bulk copy engine. */
struct ThreadCopier {
  SHARED ThreadCopier() {}
  SHARED void close() const { closeCopyGroup(); }
  SHARED void await() const { awaitCopyGroups<0>(); }

  static SHARED void copy(uint8_t* shared, const uint8_t* source, int bytes) {
#pragma unroll 4
    for (int i = 16 * threadIdx.x; i < bytes; i += 16 * blockDim.x) {
      copyAsync(shared + i, source + i);
    }
  }
};

#if __CUDA_ARCH__ >= 900

// On sm_120 a copy to "cluster" is a call into the driver. Older toolkits know nothing else.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
#define BULK_TARGET "shared::cta"
#else
#define BULK_TARGET "shared::cluster"
#endif

/**
 * The bulk copy engine leaves the load units to whatever else runs. The weights are marked as read
 * once, so that they do not push code and activations out of L2.
 */
struct VramCopier {
  SHARED VramCopier() {
    if (threadIdx.x != 0) return;
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier()));
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }

  SHARED void close() const {
    if (threadIdx.x == 0) asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier()));
  }

  SHARED void await() const {
    __syncthreads();
    for (uint32_t arrived = 0; !arrived;) {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0;"
          "selp.b32 %0, 1, 0, p; }"
          : "=r"(arrived)
          : "r"(barrier())
          : "memory");
    }
  }

  static SHARED void copy(uint8_t* shared, const uint8_t* source, int bytes) {
    if (threadIdx.x != 0) return;
    asm volatile(
        "{ .reg .b64 once; createpolicy.fractional.L2::evict_first.b64 once;"
        "mbarrier.expect_tx.shared::cta.b64 [%3], %2;"
        "cp.async.bulk." BULK_TARGET
        ".global.mbarrier::complete_tx::bytes.L2::cache_hint"
        " [%0], [%1], %2, [%3], once; }" ::"r"(sharedAddress(shared)),
        "l"(source), "r"(bytes), "r"(barrier())
        : "memory");
  }

  static SHARED uint32_t barrier() {
    __shared__ uint64_t state;
    return sharedAddress(&state);
  }
};

#else

using VramCopier = ThreadCopier;

#endif

/** For weights that are always in VRAM, and for those that may be in RAM. */
using DenseLoader = Loader<VramCopier>;
using ExpertLoader = Loader<ThreadCopier>;

}  // namespace moraine
