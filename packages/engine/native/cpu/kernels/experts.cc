// The mixture of experts: routes the tokens, groups them by expert, and sums in routing order.

#include <numeric>

#include "operations.h"

namespace moraine::cpu::MORAINE_SET {
namespace {

/** An expert sees few of a batch's tokens, so batches are long here. */
constexpr int kExpertBatchTokens = 2 * kBatchTokens;

void route(const ExpertsArgs& args, int token) {
  const float* logits = rowOf(args.logits, token, args.bank.experts);
  int32_t* routes = rowOf(args.routes, token, args.used);
  float* shares = rowOf(args.shares, token, args.used);
  for (int expert = 0; expert < args.bank.experts; ++expert) {
    int at = std::min(expert, args.used);
    for (; at > 0 && logits[expert] > logits[routes[at - 1]]; --at) {
      if (at < args.used) routes[at] = routes[at - 1];
    }
    if (at < args.used) routes[at] = expert;
  }
  for (int i = 0; i < args.used; ++i) shares[i] = exactExp(logits[routes[i]] - logits[routes[0]]);
  const float total = sum(shares, args.used) + nanUnlessFinite(sum(logits, args.bank.experts));
  for (int i = 0; i < args.used; ++i) shares[i] /= total;
}

/** One expert with its routes, which are neighbours in the lists of uses. */
struct Group {
  Expert expert;
  Range routes;
};

/** Runs experts of one shape over a batch. Route r belongs to token r / used. */
class Layer {
 public:
  Layer(Team& team, const Expert& shape, int tokens, int used, Order sums = Order::kWide)
      : team_(team), shape_(shape), tokens_(tokens), used_(used), sums_(sums) {}

  /** `order` lists the groups' routes, and the output of order[i] goes to outputOf(i). */
  template <class OutputOf>
  void run(const float* x, std::span<const Group> groups, std::span<const int> order,
           OutputOf outputOf) {
    Scratch& scratch = team_.scratch();
    const int count = order.size(), hidden = shape_.gate.rows;
    const Scratch::Frame frame(scratch);
    const bool alike = shape_.gate.format == shape_.up.format;
    // The CPU's share of a chunk has few of its tokens.
    bool* routed = scratch.take<bool>(tokens_);
    std::fill_n(routed, tokens_, false);
    for (const int route : order) routed[route / used_] = true;
    const uint8_t* gate_inputs = prepareRows(shape_.gate, x, tokens_, routed);
    const uint8_t* up_inputs = alike ? gate_inputs : prepareRows(shape_.up, x, tokens_, routed);
    float* hiddens = scratch.take<float>(count, hidden);
    float* ups = scratch.take<float>(count, hidden);
    const std::span<Use> uses = scratch.list<Use>(count), up_uses = scratch.list<Use>(count);
    const auto of = [](Uses all, const Group& group) {
      return all.subspan(group.routes.begin, group.routes.size());
    };

    for (int i = 0; i < count; ++i) {
      const int token = order[i] / used_;
      uses[i] = {rowOf(gate_inputs, token, inputBytes(shape_.gate)), rowOf(hiddens, i, hidden)};
      up_uses[i] = {rowOf(up_inputs, token, inputBytes(shape_.up)), rowOf(ups, i, hidden)};
    }
    eachPiece(groups, shape_.gate, [&](const Group& group, Range rows) {
      activate(group.expert, rows, of(uses, group), of(up_uses, group), sums_);
    });

    const uint8_t* down_inputs = prepareRows(shape_.down, hiddens, count);
    for (int i = 0; i < count; ++i) {
      uses[i] = {rowOf(down_inputs, i, inputBytes(shape_.down)), outputOf(i)};
    }
    eachPiece(groups, shape_.down, [&](const Group& group, Range rows) {
      multiply(group.expert.down, rows, of(uses, group), sums_);
    });
  }

  /** Gives a row for each route, in the leader's scratch memory. */
  const float* run(const float* x, std::span<const Group> groups, std::span<const int> order) {
    const int width = shape_.down.rows;
    float* outputs = team_.scratch().take<float>(order.size(), width);
    run(x, groups, order, [&](int i) { return rowOf(outputs, order[i], width); });
    return outputs;
  }

 private:
  const uint8_t* prepareRows(const Matrix& matrix, const float* x, int count,
                             const bool* wanted = nullptr) {
    uint8_t* inputs = team_.scratch().take<uint8_t>(count, inputBytes(matrix));
    team_.each(count, matrix.columns, [&](int i, Scratch&) {
      if (wanted && !wanted[i]) return;
      prepare(matrix, rowOf(x, i, matrix.columns), rowOf(inputs, i, inputBytes(matrix)));
    });
    return inputs;
  }

  template <class Body>
  void eachPiece(std::span<const Group> groups, const Matrix& matrix, const Body& body) {
    const int experts = groups.size();
    const int rows =
        rowsPerPiece(team_, matrix, experts * matrix.rows, groups.back().routes.end / experts);
    const int pieces = divideUp(matrix.rows, rows);
    team_.split(experts * pieces, 1, [&](Range piece, Scratch&) {
      body(groups[piece.begin / pieces], pieceOf(matrix.rows, rows, piece.begin % pieces));
    });
  }

  Team& team_;
  const Expert shape_;
  const int tokens_;
  const int used_;
  const Order sums_;
};

/** Entry i of `count` is for expertOf(i), and `blocks` says where the bank's experts are. */
template <class ExpertOf>
std::span<const Group> groupByExpert(const ExpertBank& bank, const uint64_t* blocks, int count,
                                     Scratch& scratch, ExpertOf expertOf) {
  Group* groups = scratch.take<Group>(count);
  size_t found = 0;
  for (int i = 0; i < count; ++i) {
    const int expert = expertOf(i);
    if (i == 0 || expert != expertOf(i - 1)) {
      groups[found++] = {locateExpert(bank, expert, blocks[expert]), {i, i}};
    }
    ++groups[found - 1].routes.end;
  }
  return {groups, found};
}

/** For each of the bank's experts, the address of its block in the cache, or 0 if it has none. */
const uint64_t* findBlocks(const ExpertsArgs& args, Scratch& scratch) {
  const CacheView& cache = args.cache;
  uint64_t* blocks = scratch.take<uint64_t>(args.bank.experts);
  std::fill_n(blocks, args.bank.experts, 0);
  if (!cache.device_table) return blocks;
  for (const int expert : std::span(args.routes, args.tokens * args.used)) {
    const int block = args.bank.first_block + expert;
    const uint64_t entry = cache.device_table[block];
    blocks[expert] = entry != 0 && !(entry & kInHostMemory) ? entry : cache.host_table[block];
  }
  return blocks;
}

const float* runRouted(const ExpertsArgs& args, Team& team, Range tokens, const uint64_t* blocks) {
  const ExpertBank& bank = args.bank;
  const int32_t* routes = rowOf(args.routes, tokens.begin, args.used);
  const std::span<int> order = team.scratch().list<int>(tokens.size() * args.used);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int route) { return std::pair(routes[route], route); });

  const auto groups = groupByExpert(bank, blocks, order.size(), team.scratch(),
                                    [&](int i) { return routes[order[i]]; });
  const float* x = rowOf(args.x, tokens.begin, bank.gate.matrix.columns);
  return Layer(team, groups[0].expert, tokens.size(), args.used).run(x, groups, order);
}

const float* runShared(const ExpertsArgs& args, Team& team, Range tokens) {
  const Group all{{args.shared.gate, args.shared.up, args.shared.down}, {0, tokens.size()}};
  const std::span<int> order = team.scratch().list<int>(tokens.size());
  std::iota(order.begin(), order.end(), 0);
  const float* x = rowOf(args.x, tokens.begin, args.shared.gate.columns);
  return Layer(team, all.expert, tokens.size(), 1).run(x, {&all, 1}, order);
}

}  // namespace

void activate(const Expert& expert, Range rows, Uses gates, Uses ups, Order order) {
  multiply(expert.gate, rows, gates, order);
  multiply(expert.up, rows, ups, order);
  for (size_t i = 0; i < gates.size(); ++i) {
    float* hidden = gates[i].out + rows.begin;
    gate(hidden, hidden, ups[i].out + rows.begin, rows.size());
  }
}

void run(const ExpertsArgs& args, Team& team) {
  const int width = args.bank.down.matrix.rows;
  team.each(args.tokens, 8 * args.bank.experts, [&](int token, Scratch&) { route(args, token); });
  const uint64_t* blocks = findBlocks(args, team.scratch());

  forPieces(args.tokens, kExpertBatchTokens, [&](Range tokens) {
    const Scratch::Frame frame(team.scratch());
    const float* routed = runRouted(args, team, tokens, blocks);
    const float* shared = args.shared.gate.rows ? runShared(args, team, tokens) : nullptr;
    team.each(tokens.size(), args.used * width, [&](int i, Scratch& scratch) {
      const int token = tokens.begin + i;
      const float* shares = rowOf(args.shares, token, args.used);
      float* y = scratch.take<float>(width);
      std::fill_n(y, width, 0.0f);
      addWeightedRows<1>({y}, {shares}, rowOf(routed, i, args.used * width), args.used, width,
                         width);
      if (shared) {
        const float share = args.shared.logits ? sigmoid(args.shared.logits[token]) : 1.0f;
        addScaled(y, rowOf(shared, i, width), share, width);
      }
      addToResidual(args.residual, token, y, width);
    });
  });
}

void run(const MissedExpertsArgs& args, Team& team) {
  const ExpertBank& bank = args.bank;
  const std::span<int> order = team.scratch().list<int>(args.count);
  for (int i = 0; i < args.count; ++i) order[i] = args.misses[i].route;
  const auto groups = groupByExpert(bank, args.host_table + bank.first_block, args.count,
                                    team.scratch(), [&](int i) { return args.misses[i].expert; });
  Layer layer(team, groups[0].expert, args.tokens, args.used, Order::kSerial);
  layer.run(args.x, groups, order,
            [&](int i) { return rowOf(args.outputs, i, bank.down.matrix.rows); });
}

}  // namespace moraine::cpu::MORAINE_SET
