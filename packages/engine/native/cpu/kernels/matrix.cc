// The matrix kernel, written once for all formats: a few rows times a few tokens, in registers.

#include "matrix.h"

#include "codes.h"
#ifdef WIDE
#include "unpack.h"
#include "unpack_codebooks.h"
#endif

namespace moraine::cpu::MORAINE_SET {
namespace {

template <class Format, bool = Format::kIsFloat>
struct Product;

template <class Format>
struct Product<Format, true> {
  using Input = Floats;
  static constexpr int kStepWeights = kRunningSums;
  static constexpr int kMostTokens = kLanes == 16 ? 4 : 2;

  /** Loads cost as much as arithmetic here, so an input is shared among rows too. */
  static constexpr int rowsFor(int tokens) { return kLanes == 16 ? 4 : 4 / tokens; }

  static void prepare(const float* x, int columns, Input* input) {
    float* copy = reinterpret_cast<float*>(input);
    std::fill(std::copy_n(x, columns, copy), copy + roundUp(columns, kStepWeights), 0.0f);
  }

  static SHARED Floats unpack(const uint8_t* step, int first) {
    if constexpr (std::is_same_v<Format, F32>) return load(step + 4 * first);
    if constexpr (std::is_same_v<Format, F16>) return fromHalves(load<Halves>(step + 2 * first));
    return Floats(widen(load<Halves>(step + 2 * first)) << 16);
  }

  static SHARED Floats add(Floats sum, Floats weights, const Input& input) {
    return fma(weights, input, sum);
  }
};

template <class Format>
struct Product<Format, false> {
  struct Input {
    Codes codes;
    Floats scale;
    Ints sums;  // of the codes: as floats for a minimum, else times minus the weights' bias
  };
  static constexpr int kStepWeights = 16 * kRunningSums;
  static constexpr int kMostTokens = kLanes == 16 ? 8 : 4;
  static constexpr CodeRange kRange = Unpacker<Format>::kRange;
  static constexpr int kBias = biasOf(kRange);
  static_assert(!Format::kHasMin || kBias == 0);

  static constexpr int rowsFor(int) { return 1; }

  static void prepare(const float* x, int columns, Input* input) {
    for (int done = 0; done < columns; done += kStepWeights) {
      int8_t codes[kStepWeights] = {};
      float scales[kStepWeights / kGroup] = {};
      for (int i = 0; i < std::min(kStepWeights, columns - done); i += kGroup) {
        scales[i / kGroup] = roundGroup(x + done + i, codes + i);
      }
      UNROLL for (int first = 0; first < kRunningSums; first += kLanes) {
        *input++ = arrange(codes, scales, first);
      }
    }
  }

  static SHARED Input arrange(const int8_t* rounded, const float* scales, int first) {
    const auto start = [&](int lane) { return RunPlace<Format>(first + lane).start(); };
    Codes codes = loadCodes(reinterpret_cast<const uint8_t*>(rounded), start);
#ifdef WIDE
    if constexpr (std::is_same_v<Format, Q2_0>) codes = transposeBytes(codes);
#endif
    const Bits one = Bits{} + kEachByte;
    const Ints sums = dotCodes<CodeRange{0, 1}>({{one, one, one, one}}, codes, Ints{});
    return {codes, eachLane<Floats>([&](int lane) { return scales[start(lane) / kGroup]; }),
            Format::kHasMin ? Ints(toFloats(sums)) : sums * -kBias};
  }

  static SHARED Runs unpack(const uint8_t* step, int first) {
    return Unpacker<Format>::unpack(step, first);
  }

  static SHARED Ints dot(const Codes& weights, const Input& input) {
    return dotCodes<kRange>(weights, input.codes, kBias ? input.sums : Ints{});
  }

  static SHARED Floats add(Floats sum, const Runs& weights, const Input& input) {
    sum = fma(weights.scale * input.scale, toFloats(dot(weights.codes, input)), sum);
    return Format::kHasMin ? fma(weights.min * input.scale, Floats(input.sums), sum) : sum;
  }
};

template <class Format>
constexpr int kStepBytes = Product<Format>::kStepWeights / Format::kWeights * Format::kBytes;

/**
 * Some rows of a matrix, each safe to read to the end of its last step. `rows` numbers their
 * outputs.
 */
struct Panel {
  const uint8_t* data;
  int row_bytes;
  int steps;
  Range rows;
};

/** Sets sums[t][r] for kRows rows from `row`, of which those past the panel repeat its last. */
template <class Format, int kRows, int kTokens>
SHARED void sumTile(const Panel& panel, int row, const Use* uses, Sums (*sums)[4], int column) {
  using P = Product<Format>;
  const uint8_t* rows[kRows];
  UNROLL for (int r = 0; r < kRows; ++r) {
    rows[r] = rowOf(panel.data, std::min(row + r, panel.rows.size() - 1), panel.row_bytes);
  }
  const size_t ahead = kRows == 1 ? kPrefetchDistance : kRows * panel.row_bytes;

  Sums tile[kRows][kTokens] = {};
  for (size_t step = 0; step < static_cast<size_t>(panel.steps); ++step) {
    UNROLL for (int r = 0; r < kRows; ++r) {
      const uint8_t* weights = rows[r] + step * kStepBytes<Format>;
      UNROLL for (int at = 0; at < kStepBytes<Format>; at += kLine) {
        __builtin_prefetch(weights + ahead + at, 0, 2);
      }
      UNROLL for (int pass = 0; pass < kPasses; ++pass) {
        const auto unpacked = P::unpack(weights, pass * kLanes);
        UNROLL for (int t = 0; t < kTokens; ++t) {
          const auto* inputs = reinterpret_cast<const typename P::Input*>(uses[t].input);
          Floats& sum = tile[r][t].at[pass];
          sum = P::add(sum, unpacked, inputs[step * kPasses + pass]);
        }
      }
    }
  }
  UNROLL for (int r = 0; r < kRows; ++r) {
    UNROLL for (int t = 0; t < kTokens; ++t) sums[t][column + r] = tile[r][t];
  }
}

/** Rows go in fours, since four sets of sums are joined at little more than the cost of one. */
template <class Format, int kTokens>
FLATTEN __attribute__((noinline)) void multiplyTokens(const Panel panel, const Use* uses) {
  constexpr int kRows = Product<Format>::rowsFor(kTokens);
  for (int row = 0; row < panel.rows.size(); row += 4) {
    Sums sums[kTokens][4];
    _Pragma("GCC unroll 1") for (int r = 0; r < 4; r += kRows) {
      sumTile<Format, kRows, kTokens>(panel, row + r, uses, sums, r);
    }
    const int left = panel.rows.size() - row;
    UNROLL for (int t = 0; t < kTokens; ++t) {
      const Quad totals = join(sums[t][0], sums[t][1], sums[t][2], sums[t][3]);
      float* out = uses[t].out + panel.rows.begin + row;
      if (left >= 4) [[likely]] {
        store(out, totals);
      } else {  // the totals past the last row repeat its own
        UNROLL for (int r = 0; r < 3; ++r) out[std::min(r, left - 1)] = totals[r];
      }
    }
  }
}

template <class Format, int kTokens = Product<Format>::kMostTokens>
void multiplyPanel(const Panel& panel, Uses uses) {
  for (; uses.size() >= kTokens; uses = uses.subspan(kTokens)) {
    multiplyTokens<Format, kTokens>(panel, uses.data());
  }
  if constexpr (kTokens > 1) multiplyPanel<Format, kTokens / 2>(panel, uses);
}

/**
 * One step of the serial order, for a row in each lane and a few tokens. The products come with a
 * part in each lane, as for the wide order, and are transposed only when they are summed.
 */
template <class Format>
class SerialStep {
  using P = Product<Format>;
  static constexpr bool kPairs = !kScalesRuns<Format>;

 public:
  static constexpr int kMostTokens = 4;

  SHARED SerialStep(const Panel& panel, int row, int step, Uses uses) : step_(step), uses_(uses) {
    const int tokens = uses.size();
    _Pragma("GCC unroll 1") for (int r = 0; r < kLanes; ++r) {
      const uint8_t* weights =
          rowOf(panel.data, std::min(row + r, panel.rows.size() - 1), panel.row_bytes) +
          step * kStepBytes<Format>;
      UNROLL for (int at = 0; at < kStepBytes<Format>; at += kLine) {
        __builtin_prefetch(weights + kLanes * panel.row_bytes + at, 0, 2);
      }
      UNROLL for (int pass = 0; pass < kPasses; ++pass) {
        const Runs runs = P::unpack(weights, pass * kLanes);
        if constexpr (Format::kHasMin) mins_[pass * kLanes + r] = runs.min;
        _Pragma("GCC unroll 1") for (int t = 0; t < tokens; ++t) {
          const Ints dots = P::dot(runs.codes, inputsOf(t)[pass]);
          products_[t][pass * kLanes + r] =
              runs.scale * toFloats(kPairs ? dots + partners(dots) : dots);
        }
      }
    }
    if constexpr (Format::kHasMin) byParts(mins_, mins_);
  }

  SHARED Floats add(Floats sum, int token) const {
    Floats products[kRunningSums];
    byParts(products, products_[token]);
    const typename P::Input* inputs = inputsOf(token);
    const auto scaleOf = [&](int n) { return inputs[n / kLanes].scale[n % kLanes]; };
    const auto totalOf = [&](int n) {
      return scaleOf(n) * floatFromBits(inputs[n / kLanes].sums[n % kLanes]);
    };
    UNROLL for (int run = 0; run < kRunningSums; run += kPairs ? 2 : 1) {
      const int n = Format::partOfRun(run), next = Format::partOfRun(run | 1);
      sum = fma(splat(scaleOf(n)), products[n], sum);
      if constexpr (Format::kHasMin) {
        sum = fma(mins_[n], splat(kPairs ? totalOf(n) + totalOf(next) : totalOf(n)), sum);
      }
    }
    return sum;
  }

 private:
  /** Each lane gets the value of the other run of its group, which is one or two lanes away. */
  static SHARED Ints partners(Ints values) {
    const Floats x = Floats(values);
    return Ints(Format::partOfRun(1) == 1 ? shuffleInQuads<0xb1>(x, x)
                                          : shuffleInQuads<0x4e>(x, x));
  }

  /** From a vector for each pass and row, to one for each part. */
  static SHARED void byParts(Floats* parts, const Floats* rows) {
    UNROLL for (int i = 0; i < kRunningSums; ++i) parts[i] = rows[i];
    UNROLL for (int first = 0; first < kRunningSums; first += kLanes) transpose(parts + first);
  }

  SHARED const typename P::Input* inputsOf(int token) const {
    return reinterpret_cast<const typename P::Input*>(uses_[token].input) + step_ * kPasses;
  }

  const int step_;
  const Uses uses_;
  Floats products_[kMostTokens][kRunningSums];
  Floats mins_[kRunningSums];
};

template <class Format>
FLATTEN void multiplySerially(const Panel& panel, Uses all) {
  constexpr size_t kMostTokens = SerialStep<Format>::kMostTokens;
  for (size_t first = 0; first < all.size(); first += kMostTokens) {
    const Uses uses = all.subspan(first, std::min(kMostTokens, all.size() - first));
    const int tokens = uses.size();
    for (int row = 0; row < panel.rows.size(); row += kLanes) {
      Floats sums[kMostTokens] = {};
      for (int step = 0; step < panel.steps; ++step) {
        const SerialStep<Format> products(panel, row, step, uses);
        _Pragma("GCC unroll 1") for (int t = 0; t < tokens; ++t) sums[t] = products.add(sums[t], t);
      }
      for (int t = 0; t < tokens; ++t) {
        storeUpTo(uses[t].out + panel.rows.begin + row, panel.rows.size() - row, sums[t]);
      }
    }
  }
}

/** What `multiply` needs to know of a format. */
struct Reader {
  void (*multiply)(const Panel& panel, Uses uses);
  int steps;
  int read_bytes;    // of those steps
  int weight_bytes;  // of a row
};

Reader readerFor(const Matrix& matrix, Order order) {
  Reader reader{};
  withFormat(matrix.format, [&]<class Format>(Format) {
    const int steps = divideUp(matrix.columns, Product<Format>::kStepWeights);
    reader = {multiplyPanel<Format>, steps, steps * kStepBytes<Format>,
              matrix.columns / Format::kWeights * Format::kBytes};
    if constexpr (!Format::kIsFloat) {
      if (order == Order::kSerial) reader.multiply = multiplySerially<Format>;
    }
  });
  return reader;
}

}  // namespace

void prepare(const Matrix& matrix, const float* x, uint8_t* input) {
  withFormat(matrix.format, [&]<class Format>(Format) {
    using P = Product<Format>;
    P::prepare(x, matrix.columns, reinterpret_cast<typename P::Input*>(input));
  });
}

// A row's last step may reach into the next rows, whose weights then meet inputs of zero. Only rows
// that have no weights after them are copied and padded.
void multiply(const Matrix& matrix, Range rows, Uses uses, Order order) {
  const Reader reader = readerFor(matrix, order);
  const int excess = reader.read_bytes - reader.weight_bytes;
  const bool gapless = matrix.row_bytes == reader.weight_bytes;
  const int safe = excess == 0 ? matrix.rows
                   : gapless   ? matrix.rows - divideUp(excess, matrix.row_bytes)
                               : 0;
  const Range direct{rows.begin, std::clamp(safe, rows.begin, rows.end)};
  const uint8_t* first = rowOf(matrix.data, rows.begin, matrix.row_bytes);
  reader.multiply({first, matrix.row_bytes, reader.steps, direct}, uses);
  if (direct.end == rows.end) return;

  const Range rest{direct.end, rows.end};
  thread_local std::vector<uint8_t> padded;
  padded.assign(static_cast<size_t>(rest.size()) * reader.read_bytes, 0);
  for (int i = 0; i < rest.size(); ++i) {
    std::copy_n(rowOf(matrix.data, rest.begin + i, matrix.row_bytes), reader.weight_bytes,
                rowOf(padded.data(), i, reader.read_bytes));
  }
  reader.multiply({padded.data(), reader.read_bytes, reader.steps, rest}, uses);
}

}  // namespace moraine::cpu::MORAINE_SET
