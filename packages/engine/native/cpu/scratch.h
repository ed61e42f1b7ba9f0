// Temporary memory that is taken and given back like a stack, and kept between uses.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "range.h"

namespace moraine::cpu {

class Scratch {
 public:
  /** What is taken during a frame's life is given back at its end. */
  class Frame {
   public:
    explicit Frame(Scratch& scratch) : scratch_(scratch), depth_(scratch.depth_) {}
    Frame(const Frame&) = delete;
    ~Frame() { scratch_.depth_ = depth_; }

   private:
    Scratch& scratch_;
    size_t depth_;
  };

  /** Uninitialised, and aligned to a line. */
  template <class T>
  T* take(size_t rows, size_t width = 1) {
    if (depth_ == buffers_.size()) buffers_.emplace_back();
    Buffer& buffer = buffers_[depth_++];
    const size_t lines = roundUp(rows * width * sizeof(T), kLine) / kLine;
    if (lines > buffer.lines) {
      // The margin spares a buffer that grows with the context from moving at every token.
      buffer = {};
      buffer = {std::make_unique_for_overwrite<Line[]>(lines + lines / 4), lines + lines / 4};
    }
    return reinterpret_cast<T*>(buffer.data.get());
  }

  template <class T>
  std::span<T> list(size_t count) {
    return {take<T>(count), count};
  }

 private:
  struct alignas(kLine) Line {
    uint8_t bytes[kLine];
  };
  struct Buffer {
    std::unique_ptr<Line[]> data;
    size_t lines = 0;
  };

  std::vector<Buffer> buffers_;  // one for each depth
  size_t depth_ = 0;
};

}  // namespace moraine::cpu
