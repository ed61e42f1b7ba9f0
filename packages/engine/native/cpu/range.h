// Half-open ranges of indices, and the ways of cutting work into them.
#pragma once

#include <algorithm>
#include <cstddef>

namespace moraine::cpu {

/** Two lines, since processors fetch them in pairs. Data that threads fight over is this far apart.
 */
constexpr size_t kLinePair = 128;
constexpr size_t kLine = 64;

struct Range {
  int begin;
  int end;

  int size() const { return end - begin; }
};

constexpr int divideUp(int count, int size) { return (count + size - 1) / size; }
constexpr size_t roundUp(size_t count, size_t size) { return (count + size - 1) / size * size; }

/** Of [0, count), cut into pieces of `size`. */
inline Range pieceOf(int count, int size, int index) {
  return {index * size, std::min(count, (index + 1) * size)};
}

template <class Body>
void forPieces(int count, int size, Body&& body) {
  for (int index = 0; index * size < count; ++index) body(pieceOf(count, size, index));
}

/** Of a matrix with no gaps. */
template <class T>
T* rowOf(T* rows, size_t index, size_t width) {
  return rows + index * width;
}

}  // namespace moraine::cpu
