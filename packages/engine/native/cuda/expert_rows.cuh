// A block's share of an expert's rows, multiplied bit for bit as the CPU does it (exact.h). A warp
// copies its rows to shared memory, from VRAM or straight from pinned RAM.
#pragma once

#include "row_dot.cuh"

namespace moraine {

constexpr int kMostThreads = 256;

SHARED void stage(const TiledPart& part, const Activations& x, int row) {
  withFormat(part.matrix.format, [&]<class Format>(Format) {
    StagedInput<Format, 1>(part.matrix.columns, part.input_at).stageRows(x, [&](int) {
      return row;
    });
  });
}

/** A warp's rows of a part. */
class Rows {
 public:
  /** `place` counts the warps that take this part in the block, and `number` in all its blocks. */
  SHARED Rows(const TiledPart& part, int place, int number)
      : part_(part),
        room_(part.rows_at + place * loadedBytes(part.warp_rows * rowBytes())),
        first_(number * part.warp_rows),
        count_(min(part.warp_rows, part.matrix.rows - first_)) {}

  /** From an expert's block of the cache, or if that is null from the part's own matrix. */
  SHARED void load(const uint8_t* block) {
    const uint8_t* source = (block ? block + part_.offset : part_.matrix.data) + offset();
    skew_ = skewOf(source);
    if (count_ > 0) loader_.load(dynamicShared() + room_, source, count_ * rowBytes());
    loader_.close();
  }

  /** Waits for the rows, and sends them on to `keep`. Two warps may both write a boundary's piece.
   */
  SHARED void await(uint8_t* keep = nullptr) {
    loader_.await();
    if (!keep || count_ <= 0) return;
    uint8_t* const line = keep + part_.offset + offset() - skew_;
    Pieces(skew_, count_ * rowBytes()).forEach([&](int i) {
      __stcs(reinterpret_cast<uint4*>(line + i),
             *reinterpret_cast<const uint4*>(dynamicShared() + room_ + i));
    });
  }

  /** Calls take(row of the part, its product with the staged input), once for each. */
  template <class Take>
  SHARED void multiply(Take take) const {
    const uint8_t* rows = dynamicShared() + room_ + skew_;
    withFormat(part_.matrix.format, [&]<class Format>(Format) {
      const StagedInput<Format, 1> input(part_.matrix.columns, part_.input_at);
      const Team team{max(kExactLanes<Format>, part_.least_lanes)};
#pragma unroll 1
      for (int done = 0; done < count_; done += team.rows) {
        const int row = done + team.row;
        float result[1];
        rowDot<Format::kParts>(result, rows + min(row, count_ - 1) * rowBytes(), team, input);
        if (row < count_ && team.member == 0) take(first_ + row, result[0]);
      }
    });
  }

 private:
  SHARED int rowBytes() const { return part_.matrix.row_bytes; }
  SHARED int offset() const { return first_ * rowBytes(); }

  const TiledPart& part_;
  const int room_;
  const int first_;
  const int count_;
  int skew_ = 0;
  Loader<> loader_;
};

/** A block's entries of silu(gate · x) * (up · x). Its warps take the two matrices in turn. */
class HiddenRows : public Rows {
 public:
  SHARED HiddenRows(const TiledExpert& expert, int number)
      : Rows(isUp() ? expert.up : expert.gate, warpId() / 2,
             number * warpCount() / 2 + warpId() / 2),
        expert_(expert),
        entries_(warpCount() / 2 * expert.up.warp_rows),
        first_(number * entries_) {}

  /** Ends with a barrier. */
  SHARED void stage(const Activations& x, int row) const {
#pragma unroll 1
    for (int i = expert_.gate.input_at == expert_.up.input_at; i < 2; ++i) {
      moraine::stage(i ? expert_.up : expert_.gate, x, row);
    }
    __syncthreads();
  }

  /** Writes them to a row of `hidden`. */
  SHARED void activate(int hidden_row) const {
    __shared__ float products[2][32];
    multiply([&](int row, float sum) { products[isUp()][row - first_] = sum; });
    __syncthreads();
    const int i = threadIdx.x;
    if (i >= min(entries_, expert_.up.matrix.rows - first_)) return;
    storeActivation(expert_.hidden, hidden_row, first_ + i, silu(products[0][i]) * products[1][i]);
  }

 private:
  static SHARED bool isUp() { return warpId() % 2; }

  const TiledExpert& expert_;
  const int entries_;
  const int first_;
};

}  // namespace moraine
