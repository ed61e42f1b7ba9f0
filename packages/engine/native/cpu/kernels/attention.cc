// Attention. A token's positions are cut into spans of a fixed length. Each span has a softmax of
// its own, on any thread, and the spans are merged in order, so the result depends on nothing else.

#include "indexer.h"
#include "operations.h"
#include "rope.h"
#include "vector_cache.h"

namespace moraine::cpu::MORAINE_SET {
namespace {

constexpr int kSpan = 256;
constexpr int kTile = VectorTile::kVectors;
constexpr int kTokensTogether = 16;

void storeKeysAndValues(const AttentionArgs& args, Team& team) {
  const int width = args.width;
  team.each(args.tokens, 4 * args.kv_heads * width, [&](int t, Scratch& scratch) {
    const int position = args.places->position + t;
    const Rotation rotation(args.rope, coordinatesOf(args.places[t]), scratch);
    float* key = scratch.take<float>(width);
    for (int head = 0; head < args.kv_heads; ++head) {
      const int from = t * args.kv_heads + head;
      const auto write = [&](const VectorCache& cache, const float* vector) {
        writeVector(cache, vectorAt(cache, args.places->first_page, position, head), vector, width);
      };
      rotation.apply(key, rowOf(args.k, from, width), args.k_norm, width, args.epsilon);
      write(args.keys, key);
      write(args.values, rowOf(args.v, from, width));
    }
  });
}

/** A few neighbouring tokens. A query's index is its token's, from the first, times heads plus
 * head. */
class Batch {
 public:
  Batch(const AttentionArgs& args, Team& team, Range tokens)
      : args_(args),
        team_(team),
        frame_(team.scratch()),
        tokens_(tokens),
        stride_(VectorTile::strideOf(args.width)),
        group_(args.heads / args.kv_heads),
        selections_(select(args, team, tokens)) {
    for (const Selection& selection : selections_) longest_ = std::max(longest_, selection.count);
    spans_ = divideUp(longest_, kSpan);
    const size_t count = tokens.size() * args.heads;
    queries_ = team.scratch().take<float>(count, stride_);
    sums_ = team.scratch().take<float>(count * spans_, stride_);
    softmaxes_ = team.scratch().take<Softmax>(count, spans_);
  }

  void run() {
    const int count = tokens_.size(), width = args_.width;
    team_.each(count, 4 * args_.heads * width,
               [&](int token, Scratch& scratch) { prepareQueries(token, scratch); });

    // Tokens that see everything see the same positions, and share the reading of them.
    const int together = selections_.back().positions ? 1 : count;
    const int heads = headsTogether(together), groups = divideUp(args_.kv_heads, heads);
    const size_t cost = size_t{2} * together * heads * group_ * std::min(longest_, kSpan) * width;
    team_.each(count / together * groups * spans_, cost, [&](int i, Scratch& scratch) {
      attend(pieceOf(count, together, i / spans_ / groups),
             pieceOf(args_.kv_heads, heads, i / spans_ % groups), i % spans_, scratch);
    });

    team_.each(count * args_.heads, (spans_ + 1) * width,
               [&](int query, Scratch&) { merge(query); });
  }

 private:
  /**
   * A page's key heads are neighbours in memory. With few queries, reading is most of the work,
   * so a thread takes as many heads as leaves work for the others.
   */
  int headsTogether(int tokens) const {
    constexpr int kFewQueries = 32;
    const int fair = args_.kv_heads * divideUp(tokens_.size(), tokens) * spans_ / team_.threads();
    return std::clamp(std::min(fair / 2, kFewQueries / (tokens * group_)), 1, args_.kv_heads);
  }

  const float* rawQuery(int query) const {
    return rowOf(args_.q, tokens_.begin * args_.heads + query, (args_.gated ? 2 : 1) * args_.width);
  }

  float* sumOf(int query, int span) const { return rowOf(sums_, query * spans_ + span, stride_); }

  void prepareQueries(int token, Scratch& scratch) {
    const Rotation rotation(args_.rope, coordinatesOf(args_.places[tokens_.begin + token]),
                            scratch);
    for (int query = token * args_.heads; query < (token + 1) * args_.heads; ++query) {
      float* out = rowOf(queries_, query, stride_);
      rotation.apply(out, rawQuery(query), args_.q_norm, args_.width, args_.epsilon);
      scale(out, out, args_.scale, args_.width);
      std::fill(out + args_.width, out + stride_, 0.0f);
    }
  }

  /** Its rows are the queries concerned, by key head, then by token. */
  void attend(Range tokens, Range kv_heads, int span, Scratch& scratch) {
    const Selection& widest = selections_[tokens.end - 1];
    const Range range = pieceOf(widest.count, kSpan, span);
    const int per_head = tokens.size() * group_, count = kv_heads.size() * per_head;

    struct Row {
      int query;
      int seen;  // of the span's positions
      float* scores;
      float* sum;
    };
    const std::span<Row> rows = scratch.list<Row>(count);
    const std::span<Use> uses = scratch.list<Use>(count);
    float* scores = scratch.take<float>(count, kSpan);
    for (int i = 0; i < count; ++i) {
      const int token = tokens.begin + i % per_head / group_;
      const int query = token * args_.heads + (kv_heads.begin + i / per_head) * group_ + i % group_;
      const int seen = std::min(selections_[token].count, range.end) - range.begin;
      rows[i] = {query, seen, rowOf(scores, i, kSpan), sumOf(query, span)};
      uses[i] = {reinterpret_cast<uint8_t*>(rowOf(queries_, query, stride_)), rows[i].scores};
    }

    VectorTile tile(scratch, args_.width);
    const auto eachTile = [&](const VectorCache& cache, auto body) {
      forPieces(range.size(), kTile, [&](Range part) {
        for (int head = kv_heads.begin; head < kv_heads.end; ++head) {
          tile.read(cache, part, range.size(), [&](int i) {
            return vectorAt(cache, args_.places->first_page, widest.at(range.begin + i), head);
          });
          body(part.begin, (head - kv_heads.begin) * per_head);
        }
      });
    };

    eachTile(args_.keys, [&](int, int first_row) {
      tile.score(uses.subspan(first_row, per_head));
      for (Use& use : uses.subspan(first_row, per_head)) use.out += kTile;
    });
    for (const Row& row : rows) {
      if (row.seen <= 0) continue;
      softmaxes_[row.query * spans_ + span] = Softmax::of(row.scores, row.seen);
      std::fill_n(row.sum, args_.width, 0.0f);
    }
    eachTile(args_.values, [&](int at, int first_row) {
      for (int first = first_row; first < first_row + per_head; first += group_) {
        const int seen = std::min(rows[first].seen - at, kTile);
        if (seen <= 0) continue;
        const Row *row = &rows[first], *end = row + group_;
        for (; end - row >= 2; row += 2) {
          tile.addTo<2>({row[0].sum, row[1].sum}, {row[0].scores + at, row[1].scores + at}, seen);
        }
        if (row < end) tile.addTo<1>({row->sum}, {row->scores + at}, seen);
      }
    });
  }

  void merge(int query) {
    const int width = args_.width;
    const std::span<const Softmax> parts(rowOf(softmaxes_, query, spans_),
                                         divideUp(selections_[query / args_.heads].count, kSpan));
    float peak = parts[0].peak, total = 0;
    for (const Softmax& part : parts) peak = std::max(peak, part.peak);

    float* out = rowOf(args_.out, tokens_.begin * args_.heads + query, width);
    std::fill_n(out, width, 0.0f);
    for (size_t span = 0; span < parts.size(); ++span) {
      const float weight = exp(splat(parts[span].peak - peak))[0];
      total += weight * parts[span].total;
      addScaled(out, sumOf(query, span), weight, width);
    }
    scale(out, out, 1.0f / total, width);
    if (!args_.gated) return;
    const auto gated = [](Floats x, Floats gate) { return x * sigmoid(gate); };
    map(out, width, gated, out, rawQuery(query) + width);
  }

  const AttentionArgs& args_;
  Team& team_;
  const Scratch::Frame frame_;
  const Range tokens_;
  const int stride_;
  const int group_;  // heads for each key head
  const std::span<const Selection> selections_;
  int longest_ = 0;
  int spans_;
  float* queries_;      // [queries, stride]
  float* sums_;         // [queries, spans, stride]
  Softmax* softmaxes_;  // [queries, spans]
};

}  // namespace

void run(const AttentionArgs& args, Team& team) {
  storeKeysAndValues(args, team);
  storeBlockKeys(args, team);
  if (!args.out) return;
  forPieces(args.tokens, kTokensTogether, [&](Range tokens) { Batch(args, team, tokens).run(); });
}

}  // namespace moraine::cpu::MORAINE_SET
