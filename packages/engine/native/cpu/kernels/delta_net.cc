// Gated DeltaNet, a token at a time. A head's state is [key index, value index].

#include "operations.h"

namespace moraine::cpu::MORAINE_SET {
namespace {

/** One token's change to a head's state, S = decay S + key correctionᵀ, as `kept` stores it. */
struct Update {
  float* key;
  float* correction;
  float* decay;

  Update(float* record, int width)
      : key(record), correction(record + width), decay(record + 2 * width) {}

  static int floats(int width) { return 2 * width + 4; }

  /** `to` may be `from`. */
  void apply(float* to, const float* from, int width) const {
    const float gamma = *decay;
    for (int i = 0; i < width; ++i) {
      const Floats k = splat(key[i]);
      const auto change = [&](Floats s, Floats correction) {
        return fma(k, correction, s * gamma);
      };
      map(rowOf(to, i, width), width, change, rowOf(from, i, width), correction);
    }
  }
};

/** out = Sᵀx. */
void recall(float* out, const float* state, const float* x, int width) {
  std::fill_n(out, width, 0.0f);
  addWeightedRows<1>({out}, {x}, state, width, width, width);
}

/** Runs one head over a batch, whose convolved rows are `mixed`. */
void runHead(const DeltaNetArgs& args, int head, Range tokens, const float* mixed,
             Scratch& scratch) {
  const int width = args.width, record = Update::floats(width);
  const int channels = (2 * args.key_heads + args.heads) * width;
  float* state = rowOf(ownState(args.state, *args.places), head, width * width);
  float* kept = rowOf(ownState(args.kept, *args.places), head, kMaxWindow * record);
  for (int i = 0; tokens.begin == 0 && i < args.places->pending; ++i) {
    Update(rowOf(kept, i, record), width).apply(state, state, width);
  }

  float* advanced = args.deferred ? scratch.take<float>(width, width) : state;
  float* unkept = scratch.take<float>(record);
  for (int t = tokens.begin; t < tokens.end; ++t) {
    const float* row = rowOf(mixed, t - tokens.begin, channels);
    const float* q = rowOf(row, keyHeadOf(args, head), width);
    const float* k = rowOf(q, args.key_heads, width);
    const float* v = rowOf(row, 2 * args.key_heads + head, width);
    const int index = t * args.heads + head;
    const RatePlaces rates = ratePlaces(args, t, head);
    const float beta = sigmoid(*rates.beta);
    const float decay = exactExp(args.a[head] * softplus(*rates.alpha + args.dt_bias[head]));

    const Update update(args.deferred ? rowOf(kept, t, record) : unkept, width);
    std::copy_n(k, width, update.key);
    *update.decay = decay;
    recall(update.correction, state, k, width);
    const auto correct = [&](Floats v, Floats recalled) { return beta * (v - decay * recalled); };
    map(update.correction, width, correct, v, update.correction);
    update.apply(advanced, state, width);
    state = advanced;

    float* out = rowOf(args.out, index, width);
    recall(out, state, q, width);
    scale(out, out, 1.0f / sqrtf(width), width);
    norm(out, out, args.norm, width, args.epsilon);
    const auto gated = [&](Floats x, Floats z) {
      return x * (args.silu_gate ? silu(z) : sigmoid(z));
    };
    map(out, width, gated, out, rowOf(args.z, index, width));
  }
}

}  // namespace

void run(const DeltaNetArgs& args, Team& team) {
  const int width = args.width, parts = 2 * args.key_heads + args.heads, channels = parts * width;
  const int position = args.places->position;
  const Convolution convolution{
      args.qkv, ownHistory(args.history, *args.places), args.conv, channels, position, args.taps,
      1};
  float* mixed = team.scratch().take<float>(std::min(args.tokens, kBatchTokens), channels);

  forPieces(args.tokens, kBatchTokens, [&](Range tokens) {
    team.each(tokens.size() * parts, 4 * args.taps * width, [&](int i, Scratch&) {
      float* out = rowOf(mixed, i, width);
      convolution.apply(out, tokens.begin + i / parts, pieceOf(channels, width, i % parts));
      if (i % parts >= 2 * args.key_heads) return;
      scale(out, out, 1.0f / sqrtf(dot(out, out, width) + args.epsilon), width);
    });
    team.each(args.heads, tokens.size() * width * width,
              [&](int head, Scratch& scratch) { runHead(args, head, tokens, mixed, scratch); });
  });
  remember(ownHistory(args.history, *args.places), args.qkv, channels, position, args.tokens);
}

}  // namespace moraine::cpu::MORAINE_SET
