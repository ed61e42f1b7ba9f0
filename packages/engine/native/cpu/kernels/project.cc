// The operations that are mostly dense matrix products.

#include "operations.h"

namespace moraine::cpu::MORAINE_SET {
namespace {

void projectBatch(Team& team, const float* x, Range tokens, std::span<const Matrix> matrices,
                  std::span<float* const> outs) {
  struct Plan {
    uint8_t* inputs;  // null if an earlier matrix's serve
    std::span<Use> uses;
    int piece_rows;
    int first_piece;
  } plans[kMaxProjections];

  const Scratch::Frame frame(team.scratch());
  const int count = matrices.size();
  int total_rows = 0, pieces = 0;
  for (const Matrix& matrix : matrices) total_rows += matrix.rows;
  for (int i = 0; i < count; ++i) {
    const Matrix& matrix = matrices[i];
    const auto alike = [&](const Matrix& other) { return other.format == matrix.format; };
    const int owner = std::find_if(matrices.begin(), matrices.end(), alike) - matrices.begin();
    const size_t bytes = inputBytes(matrix);
    plans[i] = {owner == i ? team.scratch().take<uint8_t>(tokens.size(), bytes) : nullptr,
                team.scratch().list<Use>(tokens.size()),
                rowsPerPiece(team, matrix, total_rows, tokens.size()), pieces};
    pieces += divideUp(matrix.rows, plans[i].piece_rows);
    for (int t = 0; t < tokens.size(); ++t) {
      plans[i].uses[t] = {rowOf(plans[owner].inputs, t, bytes),
                          rowOf(outs[i], tokens.begin + t, matrix.rows)};
    }
  }

  const int columns = matrices[0].columns;
  team.each(tokens.size(), columns, [&](int t, Scratch&) {
    for (int i = 0; i < count; ++i) {
      if (!plans[i].inputs) continue;
      prepare(matrices[i], rowOf(x, tokens.begin + t, columns),
              rowOf(plans[i].inputs, t, inputBytes(matrices[i])));
    }
  });
  team.split(pieces, 1, [&](Range piece, Scratch&) {
    int i = count - 1;
    while (plans[i].first_piece > piece.begin) --i;
    const int index = piece.begin - plans[i].first_piece;
    multiply(matrices[i], pieceOf(matrices[i].rows, plans[i].piece_rows, index), plans[i].uses);
  });
}

void hyperMixBatch(const HyperMixArgs& args, Team& team, Range tokens) {
  const Scratch::Frame frame(team.scratch());
  const int count = tokens.size(), streams = args.streams, width = args.width;
  const int flat = streams * width, rank = args.down.rows;
  const float share = 1.0f / streams;
  float* normed = team.scratch().take<float>(count, flat);
  float* low = team.scratch().take<float>(count, rank);
  float* logits = team.scratch().take<float>(count, flat);
  float* gains = args.inject.rows ? rowOf(args.gains, tokens.begin, streams) : nullptr;

  team.each(count * streams, width, [&](int i, Scratch&) {
    norm(rowOf(normed, i, width), rowOf(args.residual, tokens.begin * streams + i, width),
         rowOf(args.norm, i % streams, width), width, args.epsilon);
  });

  const Matrix matrices[] = {args.down, args.inject};
  project(team, normed, count, {matrices, gains ? 2u : 1u}, {{low, gains}});
  map(low, count * rank, [&](Floats x) { return silu(x * share); }, low);
  if (gains) map(gains, count * streams, [&](Floats x) { return 2 * sigmoid(x * share); }, gains);
  project(team, low, count, {{args.up}}, {{logits}});

  team.each(count, flat, [&](int t, Scratch&) {
    float* out = rowOf(args.out, tokens.begin + t, width);
    std::fill_n(out, width, 0.0f);
    for (int i = t * streams; i < (t + 1) * streams; ++i) {
      const auto add = [](Floats sum, Floats logit, Floats x) {
        return fma(sigmoid(logit), x, sum);
      };
      map(out, width, add, out, rowOf(logits, i, width), rowOf(normed, i, width));
    }
    scale(out, out, share, width);
  });
}

}  // namespace

void project(Team& team, const float* x, int tokens, std::span<const Matrix> matrices,
             std::span<float* const> outs) {
  // A batch's prepared inputs are read again for every piece of rows, so they should stay in L2.
  constexpr size_t kInputBytes = 1 << 19;
  const int batch = roundUp(std::max<size_t>(kInputBytes / inputBytes(matrices[0]), 32), 8);
  forPieces(tokens, batch, [&](Range range) { projectBatch(team, x, range, matrices, outs); });
}

void run(const ProjectArgs& args, Team& team) {
  Matrix matrices[kMaxProjections];
  float* outs[kMaxProjections];
  size_t count = 0;
  for (int i = 0; i < args.count; ++i) {
    if (args.matrices[i].rows) matrices[count] = args.matrices[i], outs[count++] = args.outs[i];
  }
  if (count) project(team, args.x, args.tokens, {matrices, count}, outs);
}

void run(const ProjectAddArgs& args, Team& team) {
  const int width = args.matrix.rows;
  float* y = team.scratch().take<float>(std::min(args.tokens, kBatchTokens), width);
  forPieces(args.tokens, kBatchTokens, [&](Range tokens) {
    const float* x = rowOf(args.x, tokens.begin, args.matrix.columns);
    project(team, x, tokens.size(), {{args.matrix}}, {{y}});
    team.each(tokens.size(), width * args.residual.streams, [&](int t, Scratch&) {
      addToResidual(args.residual, tokens.begin + t, rowOf(y, t, width), width);
    });
  });
}

void run(const HyperMixArgs& args, Team& team) {
  forPieces(args.tokens, kBatchTokens, [&](Range tokens) { hyperMixBatch(args, team, tokens); });
}

}  // namespace moraine::cpu::MORAINE_SET
