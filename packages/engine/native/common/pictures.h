// The operations that only the picture encoder needs. A row is a patch: the picture's tokens come
// row by row, and each has four patches, which are in turn row by row.
#pragma once

#include "ops.h"

namespace moraine {

/** A picture's size in patches, or the place of one. */
struct PatchGrid {
  int32_t columns;
  int32_t rows;
};
REFLECT(PatchGrid, columns, rows);

SHARED int patchesOf(const PatchGrid& grid) { return grid.columns * grid.rows; }

SHARED PatchGrid placeOf(const PatchGrid& grid, int patch) {
  const int token = patch / 4, across = grid.columns / 2;
  return {token % across * 2 + patch % 2, token / across * 2 + patch / 2 % 2};
}

/** Cuts a picture into patches, and gives each its learned position. */
struct PatchesArgs {
  const uint8_t* pixels;  // [y, x, colour]
  const float* table;     // [table_side, table_side, width]
  PatchGrid grid;
  float* values;     // [patches, colour, y, x]
  float* positions;  // [patches, width]
  int32_t side;
  int32_t table_side;
  int32_t width;
  float means[3];
  float deviations[3];
};
REFLECT(PatchesArgs, pixels, table, grid, values, positions, side, table_side, width, means,
        deviations);

/** Writes every `step`th entry of a patch's two rows, from entry `first`. */
SHARED void cutPatch(const PatchesArgs& op, int patch, int first, int step) {
  const PatchGrid at = placeOf(op.grid, patch);
  const int side = op.side, area = side * side;
  for (int i = first; i < 3 * area; i += step) {
    const int colour = i / area, y = at.rows * side + i / side % side;
    const int pixel = (y * op.grid.columns + at.columns) * side + i % side;
    op.values[patch * 3 * area + i] =
        (op.pixels[3 * pixel + colour] / 255.0f - op.means[colour]) / op.deviations[colour];
  }

  // The table is interpolated bilinearly, with its corners on the picture's.
  const int last = op.table_side - 1;
  const float x = static_cast<float>(last * at.columns) / (op.grid.columns - 1);
  const float y = static_cast<float>(last * at.rows) / (op.grid.rows - 1);
  const int left = x < last ? static_cast<int>(x) : last - 1;
  const int top = y < last ? static_cast<int>(y) : last - 1;
  const float* upper = op.table + (top * op.table_side + left) * op.width;
  const float* lower = upper + op.table_side * op.width;
  const auto mix = [](float a, float b, float share) { return a + (b - a) * share; };
  for (int i = first; i < op.width; i += step) {
    op.positions[patch * op.width + i] = mix(mix(upper[i], upper[op.width + i], x - left),
                                             mix(lower[i], lower[op.width + i], x - left), y - top);
  }
}

/** out = gain * (x - mean) / sqrt(variance + epsilon) + bias. */
struct LayerNormArgs {
  const float* x;
  const float* gain;
  const float* bias;
  float* out;
  int32_t tokens;
  int32_t width;
  float epsilon;
};
REFLECT(LayerNormArgs, x, gain, bias, out, tokens, width, epsilon);

enum Activation : int32_t { kIdentity, kTanhGelu, kExactGelu };

/** The tanh form of GELU is u times the sigmoid of this. */
template <class Value>
SHARED Value geluLogit(Value u) {
  return 1.59576912f * (u + 0.044715f * u * u * u);
}

SHARED float exactGelu(float u) { return 0.5f * u * (1.0f + erff(0.70710678f * u)); }

/** x = activation(x + bias). */
struct BiasArgs {
  float* x;
  const float* bias;
  int32_t tokens;
  int32_t width;
  int32_t activation;
};
REFLECT(BiasArgs, x, bias, tokens, width, activation);

/**
 * out_h = softmax(turn(q_h) · turn(k_h) / sqrt(width)) v_h, over all patches. `turn` rotates
 * entries i and i + width / 2 by `patchAngle`.
 */
struct PatchAttentionArgs {
  const float* qkv;  // [patches, 3, heads, width]
  PatchGrid grid;
  float* out;
  int32_t heads;
  int32_t width;
};
REFLECT(PatchAttentionArgs, qkv, grid, out, heads, width);

/** The first half of the pairs turn with the patch's row, and the others with its column. */
SHARED float patchAngle(const PatchAttentionArgs& op, int patch, int pair) {
  const PatchGrid at = placeOf(op.grid, patch);
  const int half = op.width / 4;
  const float frequency = powf(10000.0f, -static_cast<float>(pair % half) / half);
  return (pair < half ? at.rows : at.columns) * frequency;
}

}  // namespace moraine
