// Brings a warp's weights from VRAM or pinned RAM to shared memory in the background. All lanes
// make the same calls: a batch is any loads and then `close`; `await` waits for the oldest batch;
// and `vacate` comes between reading a room and loading into it again.
#pragma once

#include "threads.cuh"

namespace moraine {

constexpr int kMaxLoadingWarps = 16;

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
template <int kDepth>
struct Copier {
  SHARED void close() { closeCopyGroup(); }

  SHARED void await() {
    awaitOwnCopyGroups<kDepth - 1>();
    __syncwarp();
  }

  SHARED void vacate() const { __syncwarp(); }

  SHARED void copy(uint8_t* shared, const uint8_t* line, Pieces pieces) const {
    pieces.forEach([&](int i) { copyAsync(shared + i, line + i); });
  }
};

#else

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
template <int kDepth>
class Copier {
 public:
  SHARED Copier() {
    if (laneId() < kDepth) {
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier(laneId())));
    }
    vacate();
  }

  /** The copy engine does not queue behind the lanes' own accesses, so it could overtake them. */
  SHARED void vacate() const {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncwarp();
  }

  SHARED void close() {
    if (laneId() == 0) {
      asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier(closed_)));
    }
    ++closed_;
  }

  SHARED void await() {
    for (uint32_t arrived = 0; !arrived;) {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
          "selp.b32 %0, 1, 0, p; }"
          : "=r"(arrived)
          : "r"(barrier(awaited_)), "r"(awaited_ / kDepth % 2)
          : "memory");
    }
    ++awaited_;
  }

  SHARED void copy(uint8_t* shared, const uint8_t* line, Pieces pieces) const {
    if (laneId() != 0) return;
    asm volatile(
        "{ .reg .b64 once; createpolicy.fractional.L2::evict_first.b64 once;"
        "mbarrier.expect_tx.shared::cta.b64 [%3], %2;"
        "cp.async.bulk." BULK_TARGET
        ".global.mbarrier::complete_tx::bytes.L2::cache_hint"
        " [%0], [%1], %2, [%3], once; }" ::"r"(sharedAddress(shared + pieces.begin)),
        "l"(line + pieces.begin), "r"(pieces.end - pieces.begin), "r"(barrier(closed_))
        : "memory");
  }

 private:
  static SHARED uint32_t barrier(unsigned batch) {
    __shared__ uint64_t states[kMaxLoadingWarps][kDepth];
    return sharedAddress(&states[warpId()][batch % kDepth]);
  }

  unsigned closed_ = 0;
  unsigned awaited_ = 0;
};

#endif

/** Exactly kDepth batches, which may be empty, must be under way at each `await`. */
template <int kDepth = 1>
struct Loader : Copier<kDepth> {
  /** `shared` starts a line. Gives the bytes' place there. */
  SHARED const uint8_t* load(uint8_t* shared, const uint8_t* source, int bytes) const {
    const int skew = skewOf(source);
    this->copy(shared, source - skew, Pieces(skew, bytes));
    return shared + skew;
  }
};

}  // namespace moraine
