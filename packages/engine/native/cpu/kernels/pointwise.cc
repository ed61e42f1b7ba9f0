// The operations that visit each activation about once.

#include <limits>

#include "../decode_row.h"
#include "operations.h"

namespace moraine::cpu::MORAINE_SET {
namespace {

void ngramMixBatch(const NgramMixArgs& args, Team& team, Range tokens) {
  const Scratch::Frame frame(team.scratch());
  const int streams = args.streams, width = args.width, count = tokens.size() * streams;
  const int first = tokens.begin * streams, position = args.places->position + tokens.begin;
  float* z = team.scratch().take<float>(count, width);

  team.each(count, 4 * width, [&](int i, Scratch& scratch) {
    const auto gain = [&](const float* gains) { return rowOf(gains, i % streams, width); };
    float* residual = rowOf(args.residual, first + i, width);
    float* key = scratch.take<float>(width);
    float* query = scratch.take<float>(width);
    norm(key, rowOf(args.key, first + i, width), gain(args.norm_key), width, args.epsilon);
    norm(query, residual, gain(args.norm_query), width, args.epsilon);
    const float match = dot(key, query, width) / sqrtf(width);
    const float root = match == 0 ? 0 : copysignf(sqrtf(maxOrNan(fabsf(match), 1e-6f)), match);

    float* u = rowOf(z, i, width);
    scale(u, rowOf(args.value, (first + i) / streams, width), sigmoid(root), width);
    addScaled(residual, u, 1.0f, width);
    norm(u, u, gain(args.norm_conv), width, args.epsilon);
  });

  const Convolution convolution{z,
                                ownHistory(args.history, *args.places),
                                args.conv,
                                streams * width,
                                position,
                                args.taps,
                                args.dilation};
  team.each(count, args.taps * width, [&](int i, Scratch& scratch) {
    float* y = scratch.take<float>(width);
    convolution.apply(y, i / streams, pieceOf(streams * width, width, i % streams));
    addScaled(rowOf(args.residual, first + i, width), y, 1.0f, width);
  });
  remember(ownHistory(args.history, *args.places), z, streams * width, position, tokens.size());
}

/** Offers a logit to a bucket's sorted list. Ids come in rising order. */
void offer(int32_t* ids, float* best, int id, float logit) {
  int at = kBucketDepth;
  while (at > 0 && (ids[at - 1] < 0 || logit > best[at - 1] || isnan(logit))) --at;
  for (; at < kBucketDepth; ++at) {
    std::swap(ids[at], id);
    std::swap(best[at], logit);
  }
}

}  // namespace

void run(const EmbedArgs& args, Team& team) {
  const Matrix& table = args.table;
  team.each(table.rows, table.columns * args.copies, [&](int t, Scratch&) {
    float* out = rowOf(args.out, t, table.columns * args.copies);
    decodeRow(out, table, t);
    for (int copy = args.copies - 1; copy >= 0; --copy) {
      scale(rowOf(out, copy, table.columns), out, args.scale, table.columns);
    }
  });
}

void run(const NormArgs& args, Team& team) {
  team.each(args.tokens, args.width, [&](int t, Scratch&) {
    norm(rowOf(args.out, t, args.width), rowOf(args.x, t, args.width), args.gain, args.width,
         args.epsilon);
  });
}

void run(const GateArgs& args, Team& team) {
  constexpr int kPiece = 8192;
  team.split(args.count, kPiece, [&](Range range, Scratch&) {
    gate(args.out + range.begin, args.gate + range.begin, args.up + range.begin, range.size());
  });
}

void run(const PickArgs& args, Team& team) {
  team.each(args.tokens, args.width, [&](int t, Scratch&) {
    const float* x = rowOf(args.x, t, args.x_width);
    float* out = rowOf(args.out, t, args.width);
    for (int i = 0; i < args.width; ++i) out[i] = x[static_cast<int>(args.columns[i])];
  });
}

void run(const NgramMixArgs& args, Team& team) {
  forPieces(args.tokens, kBatchTokens, [&](Range tokens) { ngramMixBatch(args, team, tokens); });
}

void run(const RememberArgs& args, Team&) {
  remember(ownHistory(args.history, *args.places), args.rows, args.width, args.places->position,
           args.tokens);
}

void run(const DraftInputArgs& args, Team& team) {
  const int streams = args.streams, width = args.width;
  team.each(args.tokens * streams, 2 * width, [&](int i, Scratch&) {
    const int t = i / streams, stream = i % streams;
    float* out = rowOf(args.out, i, 2 * width);
    norm(out, rowOf(args.embedding, t, width), args.embedding_norm, width, args.epsilon);
    const float* hidden = rowAt(args.hidden, ownHistory(args.history, *args.places),
                                streams * width, args.places->position, t - 1);
    if (hidden) {
      norm(out + width, rowOf(hidden, stream, width), rowOf(args.hidden_norm, stream, width), width,
           args.epsilon);
    } else {
      std::fill_n(out + width, width, 0.0f);
    }
  });
}

void run(const CandidatesArgs& args, Team& team) {
  constexpr int kTogether = kLine / sizeof(float), kPieces = kBuckets / kTogether;
  team.each(args.tokens * kPieces, args.vocabulary / kPieces, [&](int i, Scratch&) {
    const float* logits = rowOf(args.logits, i / kPieces, args.vocabulary);
    int32_t* ids = rowOf(args.ids, i, kTogether * kBucketDepth);
    float* best = rowOf(args.best, i, kTogether * kBucketDepth);
    std::fill_n(ids, kTogether * kBucketDepth, -1);
    std::fill_n(best, kTogether * kBucketDepth, -std::numeric_limits<float>::infinity());
    for (int first = i % kPieces * kTogether; first < args.vocabulary; first += kBuckets) {
      for (int bucket = 0; bucket < std::min(kTogether, args.vocabulary - first); ++bucket) {
        const int id = first + bucket, list = bucket * kBucketDepth;
        if (!(logits[id] <= best[list + kBucketDepth - 1]) || id < kBuckets * kBucketDepth) {
          offer(ids + list, best + list, id, logits[id]);
        }
      }
    }
    float* sums = rowOf(args.sums, i, kTogether);
    std::fill_n(sums, kTogether, 0.0f);
    for (int first = i % kPieces * kTogether; first < args.vocabulary; first += kBuckets) {
      for (int bucket = 0; bucket < std::min(kTogether, args.vocabulary - first); ++bucket) {
        sums[bucket] += expf(logits[first + bucket] - best[bucket * kBucketDepth]);
      }
    }
  });
}

}  // namespace moraine::cpu::MORAINE_SET
