// Rotary position embedding.
#pragma once

#include "rows.h"

namespace moraine::cpu::MORAINE_SET {

/** The angles of one position, computed once for all heads. */
class Rotation {
 public:
  Rotation(const Rope& rope, Coordinates at, Scratch& scratch)
      : rope_(rope), cos_(scratch.take<float>(rope.pairs)), sin_(scratch.take<float>(rope.pairs)) {
    for (int i = 0; i < rope.pairs; ++i) {
      const float angle = angleOf(rope, at, i);
      cos_[i] = rope.magnitude * cosf(angle), sin_[i] = rope.magnitude * sinf(angle);
    }
  }

  /** out = rope(norm(x; gain)). */
  void apply(float* out, const float* x, const float* gain, int width, float epsilon) const {
    norm(out, x, gain, width, epsilon);
    const int step = rope_.adjacent ? 2 : 1, partner = rope_.adjacent ? 1 : rope_.pairs;
    for (int i = 0; i < rope_.pairs; ++i) {
      const float a = out[i * step], b = out[i * step + partner];
      out[i * step] = a * cos_[i] - b * sin_[i];
      out[i * step + partner] = a * sin_[i] + b * cos_[i];
    }
  }

 private:
  Rope rope_;
  float* cos_;
  float* sin_;
};

}  // namespace moraine::cpu::MORAINE_SET
