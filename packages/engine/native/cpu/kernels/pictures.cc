// The operations of pictures.h.

#include "operations.h"

namespace moraine::cpu::MORAINE_SET {
namespace {

/** So many keys stay in the cache while so many queries pass over them. */
constexpr int kKeysTogether = 128;
constexpr int kQueriesTogether = 32;

/** One head's vectors, turned. */
struct HeadVectors {
  float* queries;  // [patches, width]
  float* keys;     // [groups, width, kKeysTogether]
  float* values;   // [patches, width]
};

void gatherHead(const HeadVectors& own, const PatchAttentionArgs& args, const float* turns,
                int head, int patch) {
  const int width = args.width, pairs = width / 2;
  const auto vector = [&](int role) {
    return rowOf(args.qkv, (3 * patch + role) * args.heads + head, width);
  };
  const auto turn = [&](const float* x, float* out, int stride, float scale) {
    for (int i = 0; i < pairs; ++i) {
      const float cosine = turns[i] * scale, sine = turns[pairs + i] * scale;
      out[i * stride] = x[i] * cosine - x[pairs + i] * sine;
      out[(pairs + i) * stride] = x[i] * sine + x[pairs + i] * cosine;
    }
  };
  turn(vector(0), rowOf(own.queries, patch, width), 1, 1 / sqrtf(width));
  float* group = rowOf(own.keys, patch / kKeysTogether, width * kKeysTogether);
  turn(vector(1), group + patch % kKeysTogether, kKeysTogether, 1.0f);
  std::copy_n(vector(2), width, rowOf(own.values, patch, width));
}

/** Queries go in pairs, and a picture has an even number. */
void attendPatches(const HeadVectors& own, const PatchAttentionArgs& args, int head, Range queries,
                   Scratch& scratch) {
  const int patches = patchesOf(args.grid), width = args.width;
  float* scores = scratch.take<float>(queries.size(), patches);
  std::fill_n(scores, queries.size() * patches, 0.0f);
  const auto scoresOf = [&](int query) { return rowOf(scores, query - queries.begin, patches); };
  const auto outOf = [&](int query) { return rowOf(args.out, query * args.heads + head, width); };

  forPieces(patches, kKeysTogether, [&](Range keys) {
    for (int q = queries.begin; q < queries.end; q += 2) {
      addWeightedRows<2>({scoresOf(q) + keys.begin, scoresOf(q + 1) + keys.begin},
                         {rowOf(own.queries, q, width), rowOf(own.queries, q + 1, width)},
                         rowOf(own.keys, keys.begin, width), width, kKeysTogether, keys.size());
    }
  });
  for (int q = queries.begin; q < queries.end; ++q) {
    const float total = Softmax::of(scoresOf(q), patches).total;
    scale(scoresOf(q), scoresOf(q), 1 / total, patches);
    std::fill_n(outOf(q), width, 0.0f);
  }
  forPieces(patches, kKeysTogether, [&](Range keys) {
    for (int q = queries.begin; q < queries.end; q += 2) {
      addWeightedRows<2>({outOf(q), outOf(q + 1)},
                         {scoresOf(q) + keys.begin, scoresOf(q + 1) + keys.begin},
                         rowOf(own.values, keys.begin, width), keys.size(), width, width);
    }
  });
}

}  // namespace

void run(const PatchesArgs& args, Team& team) {
  team.each(patchesOf(args.grid), 8 * args.width,
            [&](int patch, Scratch&) { cutPatch(args, patch, 0, 1); });
}

void run(const LayerNormArgs& args, Team& team) {
  const int width = args.width;
  team.each(args.tokens, 4 * width, [&](int t, Scratch&) {
    const float* x = rowOf(args.x, t, width);
    float* out = rowOf(args.out, t, width);
    const float mean = sum(x, width) / width;
    map(out, width, [&](Floats x) { return x - mean; }, x);
    norm(out, out, args.gain, width, args.epsilon);
    addScaled(out, args.bias, 1.0f, width);
  });
}

void run(const BiasArgs& args, Team& team) {
  team.each(args.tokens, args.width, [&](int t, Scratch&) {
    float* x = rowOf(args.x, t, args.width);
    addScaled(x, args.bias, 1.0f, args.width);
    if (args.activation == kExactGelu) std::transform(x, x + args.width, x, exactGelu);
    if (args.activation != kTanhGelu) return;
    map(x, args.width, [](Floats u) { return u * sigmoid(geluLogit(u)); }, x);
  });
}

void run(const PatchAttentionArgs& args, Team& team) {
  const int patches = patchesOf(args.grid), width = args.width;
  const auto take = [&] {
    return team.scratch().take<float>(roundUp(patches, kKeysTogether), width);
  };
  float* turns = take();  // a patch's cosines, then its sines
  team.each(patches, 64 * width, [&](int patch, Scratch&) {
    for (int i = 0; i < width / 2; ++i) {
      const float angle = patchAngle(args, patch, i);
      turns[patch * width + i] = cosf(angle), turns[patch * width + width / 2 + i] = sinf(angle);
    }
  });
  const HeadVectors own{take(), take(), take()};
  for (int head = 0; head < args.heads; ++head) {
    team.split(patches, kKeysTogether, [&](Range group, Scratch&) {
      for (int patch = group.begin; patch < group.end; ++patch) {
        gatherHead(own, args, rowOf(turns, patch, width), head, patch);
      }
    });
    team.split(patches, kQueriesTogether, [&](Range queries, Scratch& scratch) {
      attendPatches(own, args, head, queries, scratch);
    });
  }
}

}  // namespace moraine::cpu::MORAINE_SET
