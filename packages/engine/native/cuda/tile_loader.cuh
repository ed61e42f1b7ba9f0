// Brings a warp's weights from VRAM or pinned RAM to shared memory in the background. All lanes
// make the same calls: one `copy`, from and to the start of a line, and then `await`.
#pragma once

#include "threads.cuh"

namespace moraine {

constexpr int kMaxLoadingWarps = 8;

/**
 * Bytes keep their place within a line of 128 when they are copied. Otherwise a line is asked for
 * in parts, which halves the rate over PCIe.
 */
SHARED int skewOf(const uint8_t* p) { return reinterpret_cast<uintptr_t>(p) % 128; }

/** The shared memory that a load takes for so many bytes, whatever their skew. */
SHARED int loadedBytes(int bytes) { return (bytes + 254) & ~127; }

/** The pieces of 16 bytes that some bytes lie in, counted from the start of their first line. */
struct Pieces {
  int begin;
  int end;

  SHARED Pieces(int skew, int bytes) : begin(skew & ~15), end((skew + bytes + 15) & ~15) {}

  /** The warp shares them out. */
  template <class Body>
  SHARED void forEach(Body body) const {
#pragma unroll 2
    for (int i = 16 * laneId(); i < end; i += 16 * 32) {
      if (i >= begin) body(i);
    }
  }
};

#if __CUDA_ARCH__ < 900

/** The warp's own lanes copy. */
struct Copier {
  SHARED void copy(uint8_t* shared, const uint8_t* line, Pieces pieces) const {
    pieces.forEach([&](int i) { copyAsync(shared + i, line + i); });
    closeCopyGroup();
  }

  SHARED void await() const {
    awaitOwnCopyGroups<0>();
    __syncwarp();
  }
};

#else

// On sm_120 a copy to "cluster" is a call into the driver. Older toolkits know nothing else.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
#define BULK_TARGET "shared::cta"
#else
#define BULK_TARGET "shared::cluster"
#endif

/** The bulk copy engine leaves the load units to whatever else runs. */
class Copier {
 public:
  SHARED Copier() {
    if (laneId() == 0) asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier()));
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncwarp();
  }

  SHARED void copy(uint8_t* shared, const uint8_t* line, Pieces pieces) const {
    if (laneId() != 0) return;
    asm volatile(
        "{ mbarrier.expect_tx.shared::cta.b64 [%3], %2;"
        "cp.async.bulk." BULK_TARGET
        ".global.mbarrier::complete_tx::bytes.L2::cache_hint"
        " [%0], [%1], %2, [%3], %4;"
        "mbarrier.arrive.shared::cta.b64 _, [%3]; }" ::"r"(sharedAddress(shared + pieces.begin)),
        "l"(line + pieces.begin), "r"(pieces.end - pieces.begin), "r"(barrier()), "l"(readOnce())
        : "memory");
  }

  SHARED void await() const {
    for (uint32_t arrived = 0; !arrived;) {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0;"
          "selp.b32 %0, 1, 0, p; }"
          : "=r"(arrived)
          : "r"(barrier())
          : "memory");
    }
  }

 private:
  static SHARED uint32_t barrier() {
    __shared__ uint64_t states[kMaxLoadingWarps];
    return sharedAddress(&states[warpId()]);
  }
};

#endif

}  // namespace moraine
