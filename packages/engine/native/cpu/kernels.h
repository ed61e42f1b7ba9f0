// The entry points of kernels/, which is compiled once for each instruction set. All sets give the
// same bits.
#pragma once

#include <vector>

#include "../common/formats.h"
#include "operation.h"
#include "team.h"

namespace moraine::cpu {

/**
 * How far ahead of the row in hand a product asks for weights. The hardware's own prefetching
 * starts slowly, and stops at every page.
 */
constexpr int kPrefetchDistance = 3072;

/** Of exact.h. */
enum class Order { kWide, kSerial };

/** One token's part in a product: `out[row]` receives that row times the prepared input. */
struct Use {
  const uint8_t* input;
  float* out;
};
using Uses = std::span<const Use>;

/** Of a prepared input: floats, or for each run its 16 codes, their scale and their sum. */
inline size_t inputBytes(const Matrix& matrix) {
  if (isFloatFormat(matrix.format)) return roundUp(matrix.columns, 16) * sizeof(float);
  return roundUp(matrix.columns, 256) / 16 * (16 + sizeof(float) + sizeof(int32_t));
}

struct Expert {
  Matrix gate;
  Matrix up;
  Matrix down;
};

/** Expert `index`, in the cache's block at that address, or if that is 0 in the file. */
inline Expert locateExpert(const ExpertBank& bank, int index, uint64_t block) {
  const auto locate = [&](const ExpertPart& part) {
    Matrix matrix = part.matrix;
    matrix.data = block ? reinterpret_cast<const uint8_t*>(block + part.offset)
                        : matrix.data + index * part.file_stride;
    return matrix;
  };
  return {locate(bank.gate), locate(bank.up), locate(bank.down)};
}

struct Kernels {
  const char* name;
  void (*run)(const Operation& operation, Team& team);
  /** Writes x in the form that suits the matrix's format, to memory that is aligned to a line. */
  void (*prepare)(const Matrix& matrix, const float* x, uint8_t* input);
  void (*multiply)(const Matrix& matrix, Range rows, Uses uses, Order order);
  /** Leaves silu(gate · x) * (up · x) in the outputs of `gates`; those of `ups` are scratch. */
  void (*activate)(const Expert& expert, Range rows, Uses gates, Uses ups, Order order);
};

/** Those that this processor can run, best first. */
std::vector<const Kernels*> supportedKernels();

}  // namespace moraine::cpu
