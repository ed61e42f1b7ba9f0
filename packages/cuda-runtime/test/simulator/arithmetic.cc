// The instructions that each lane does alone, in its registers.
#include <algorithm>
#include <chrono>
#include <limits>
#include <utility>

#include "instructions.h"
#include "machine.h"
#include "numbers.h"

namespace moraine::simulator {

namespace {

template <class Function, class Result, class... Arguments, size_t... kIndex>
void apply(Warp& warp, const Instruction& instruction, Result (Function::*)(Arguments...) const,
           std::index_sequence<kIndex...>) {
  [[maybe_unused]] const std::array<const Lanes*, sizeof...(kIndex)> inputs = {
      &warp.read(instruction.operands[kIndex + 1])...};
  Lanes& results = warp.write(instruction.operands[0]);
  const auto compute = [&](int lane) {
    results[lane] = to_bits(Function{}(from_bits<Arguments>((*inputs[kIndex])[lane])...));
  };
  if (warp.active != kAllLanes) return warp.for_each_lane(compute);
  for (int lane = 0; lane < kLanes; ++lane) compute(lane);
}

template <class Function, class Result, class... Arguments>
constexpr auto indices_of(Result (Function::*)(Arguments...) const) {
  return std::index_sequence_for<Arguments...>{};
}

/** The instruction `d, a, b, …` that sets d = function(a, b, …), by the function's own types. */
template <class Function>
Meaning lanewise(Function) {
  return {[](Warp& warp, const Instruction& instruction) {
    apply(warp, instruction, &Function::operator(), indices_of(&Function::operator()));
  }};
}

template <class T>
void add_comparisons(InstructionSet& set, const std::string& type) {
  set["setp.eq" + type] = lanewise([](T a, T b) { return a == b; });
  set["setp.ne" + type] = lanewise([](T a, T b) { return a < b || a > b; });
  set["setp.lt" + type] = lanewise([](T a, T b) { return a < b; });
  set["setp.le" + type] = lanewise([](T a, T b) { return a <= b; });
  set["setp.gt" + type] = lanewise([](T a, T b) { return a > b; });
  set["setp.ge" + type] = lanewise([](T a, T b) { return a >= b; });
}

/** What depends on the sign. A quotient by zero is unspecified, and no fault. */
template <class T>
void add_integers(InstructionSet& set, const std::string& type) {
  using Wide = std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>;
  constexpr uint32_t kBits = 8 * sizeof(T);
  add_comparisons<T>(set, type);
  set["min" + type] = lanewise([](T a, T b) { return a < b ? a : b; });
  set["max" + type] = lanewise([](T a, T b) { return a > b ? a : b; });
  set["div" + type] = lanewise([](T a, T b) -> T { return b ? Wide{a} / b : 0; });
  set["rem" + type] = lanewise([](T a, T b) -> T { return b ? Wide{a} % b : 0; });
  set["shr" + type] =
      lanewise([](T a, uint32_t n) -> T { return n < kBits ? a >> n : a >> (kBits - 1) >> 1; });
  set["cvt.f32" + type] = lanewise([](T a) { return static_cast<float>(a); });
  set["cvt.f64" + type] = lanewise([](T a) { return static_cast<double>(a); });
  if constexpr (kBits < 64) {
    set["mul.wide" + type] = lanewise([](T a, T b) { return Wide{a} * b; });
    set["mad.wide" + type] = lanewise([](T a, T b, uint64_t c) { return Wide{a} * b + c; });
    set["mul.hi" + type] = lanewise([](T a, T b) { return Wide{a} * b >> kBits; });
  }
  // Readers cut a value to their own width, so a conversion only has to extend it.
  for (const std::string to : {".u16", ".s16", ".u32", ".s32", ".u64", ".s64"}) {
    set["cvt" + to + type] = lanewise([](T a) { return Wide{a}; });
  }
}

/** What gives the same low bits at any width and sign. */
void add_bits(InstructionSet& set, const std::string& type) {
  using T = uint64_t;
  set["mov" + type] = lanewise([](T a) { return a; });
  set["selp" + type] = lanewise([](T a, T b, bool first) { return first ? a : b; });
  set["add" + type] = lanewise([](T a, T b) { return a + b; });
  set["sub" + type] = lanewise([](T a, T b) { return a - b; });
  set["neg" + type] = lanewise([](T a) { return -a; });
  set["mul.lo" + type] = lanewise([](T a, T b) { return a * b; });
  set["mad.lo" + type] = lanewise([](T a, T b, T c) { return a * b + c; });
  set["and" + type] = lanewise([](T a, T b) { return a & b; });
  set["or" + type] = lanewise([](T a, T b) { return a | b; });
  set["xor" + type] = lanewise([](T a, T b) { return a ^ b; });
  set["not" + type] = lanewise([](T a) { return ~a; });
  set["shl" + type] = lanewise([](T a, uint32_t n) { return n < 64 ? a << n : 0; });
  set["bfi" + type] = lanewise([](T field, T base, uint8_t at, uint8_t bits) {
    const T mask = ((T{1} << (bits & 63)) - 1) << (at & 63);
    return (base & ~mask) | (field << (at & 63) & mask);
  });
}

template <class ByteOfA>
int32_t dot_bytes(uint32_t a, uint32_t b, int32_t sum) {
  for (int at = 0; at < 32; at += 8) sum += ByteOfA(a >> at) * int8_t(b >> at);
  return sum;
}

template <class Half>
void unpack(Warp& warp, const Instruction& in) {
  warp.for_each_lane([&](int lane) {
    const uint64_t both = warp.read(in.operands[2])[lane];
    warp.write(in.operands[0])[lane] = static_cast<Half>(both);
    warp.write(in.operands[1])[lane] = static_cast<Half>(both >> 8 * sizeof(Half));
  });
}

void add_byte_operations(InstructionSet& set) {
  using T = uint32_t;
  set["mov.b64.pack"] = lanewise([](T low, T high) { return uint64_t{high} << 32 | low; });
  set["mov.b64.unpack"] = {unpack<uint32_t>};
  set["mov.b32.unpack"] = {unpack<uint16_t>};
  set["popc.b32"] = lanewise([](T a) { return std::popcount(a); });
  set["dp4a.s32.s32"] = lanewise([](T a, T b, int32_t c) { return dot_bytes<int8_t>(a, b, c); });
  set["dp4a.u32.s32"] = lanewise([](T a, T b, int32_t c) { return dot_bytes<uint8_t>(a, b, c); });
  set["shf.r.wrap.b32"] = lanewise([](T a, T b, T n) { return (uint64_t{b} << 32 | a) >> n % 32; });
  set["shf.l.wrap.b32"] =
      lanewise([](T a, T b, T n) { return (uint64_t{b} << 32 | a) << n % 32 >> 32; });
  set["prmt.b32"] = lanewise([](T low, T high, uint64_t nibbles) {
    uint64_t picked = 0;
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i, nibbles >>= 4) {
      const uint64_t byte = (uint64_t{high} << 32 | low) >> 8 * (nibbles & 7) & 0xff;
      picked |= (nibbles & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
    }
    return picked;
  });
}

int32_t saturate(float whole) {
  if (std::isnan(whole)) return 0;
  return static_cast<int32_t>(std::clamp<double>(whole, INT32_MIN, INT32_MAX));
}

/** Approximate instructions are computed as well as the host can. */
void add_floats(InstructionSet& set) {
  using T = float;
  add_comparisons<T>(set, ".f32");
  set["setp.neu.f32"] = lanewise([](T a, T b) { return a != b; });
  set["setp.nan.f32"] = lanewise([](T a, T b) { return a != a || b != b; });
  set["setp.num.f32"] = lanewise([](T a, T b) { return a == a && b == b; });
  set["setp.equ.f32"] = lanewise([](T a, T b) { return !(a < b || a > b); });
  set["setp.ltu.f32"] = lanewise([](T a, T b) { return !(a >= b); });
  set["setp.leu.f32"] = lanewise([](T a, T b) { return !(a > b); });
  set["setp.gtu.f32"] = lanewise([](T a, T b) { return !(a <= b); });
  set["setp.geu.f32"] = lanewise([](T a, T b) { return !(a < b); });
  set["mov.f32"] = set["mov.b32"];
  set["selp.f32"] = set["selp.b32"];
  set["add.f32"] = lanewise([](T a, T b) { return a + b; });
  set["sub.f32"] = lanewise([](T a, T b) { return a - b; });
  set["mul.f32"] = lanewise([](T a, T b) { return a * b; });
  set["div.f32"] = lanewise([](T a, T b) { return a / b; });
  set["fma.f32"] = lanewise([](T a, T b, T c) { return std::fma(a, b, c); });
  set["min.f32"] = lanewise([](T a, T b) { return a < b || b != b ? a : b; });
  set["max.f32"] = lanewise([](T a, T b) { return a > b || b != b ? a : b; });
  set["max.NaN.f32"] = lanewise([](T a, T b) { return a > b || a != a ? a : b; });
  set["neg.f32"] = lanewise([](T a) { return -a; });
  set["abs.f32"] = lanewise([](T a) { return std::fabs(a); });
  set["copysign.f32"] = lanewise([](T sign, T a) { return std::copysign(a, sign); });
  set["rcp.f32"] = lanewise([](T a) { return 1 / a; });
  set["rcp.ftz.f32"] = set["rcp.f32"];
  set["sqrt.f32"] = lanewise([](T a) { return std::sqrt(a); });
  set["rsqrt.f32"] = lanewise([](T a) { return 1 / std::sqrt(a); });
  set["ex2.f32"] = lanewise([](T a) { return std::exp2(a); });
  set["ex2.ftz.f32"] = set["ex2.f32"];
  set["add.rz.f32"] = lanewise([](T a, T b) {
    return std::fabs(a + b) > std::fabs(double{a} + b) ? std::nextafter(a + b, 0.0f) : a + b;
  });
  set["cvt.rni.f32.f32"] = lanewise([](T a) { return std::rint(a); });
  set["cvt.rzi.f32.f32"] = lanewise([](T a) { return std::trunc(a); });
  set["cvt.rni.s32.f32"] = lanewise([](T a) { return saturate(std::rint(a)); });
  set["cvt.rzi.s32.f32"] = lanewise([](T a) { return saturate(std::trunc(a)); });
  set["cvt.f32.f64"] = lanewise([](double a) { return static_cast<float>(a); });
  set["cvt.s32.s8"] = lanewise([](int8_t a) { return int32_t{a}; });
  set["mul.f64"] = lanewise([](double a, double b) { return a * b; });
}

template <class Operation>
uint32_t on_halves(uint32_t a, uint32_t b, Operation operation) {
  const auto half = [&](int at) {
    return to_half(operation(from_half(a >> at), from_half(b >> at)));
  };
  return pair_of(half(0), half(16));
}

void add_halves(InstructionSet& set) {
  using Two = uint32_t;
  set["mov.b32.pack"] = lanewise([](uint16_t low, uint16_t high) { return pair_of(low, high); });
  set["cvt.f32.f16"] = lanewise([](uint16_t a) { return from_half(a); });
  set["cvt.f16.f32"] = lanewise([](float a) { return to_half(a); });
  set["cvt.f16x2.f32"] = lanewise([](float a, float b) { return pair_of(to_half(b), to_half(a)); });
  set["cvt.bf16x2.f32"] =
      lanewise([](float a, float b) { return pair_of(to_bf16(b), to_bf16(a)); });
  set["sub.f16x2"] = lanewise([](Two a, Two b) { return on_halves(a, b, std::minus{}); });
  set["mul.f16x2"] = lanewise([](Two a, Two b) { return on_halves(a, b, std::multiplies{}); });
}

}  // namespace

void add_arithmetic(InstructionSet& set) {
  for (const char* type :
       {".pred", ".b16", ".u16", ".s16", ".b32", ".u32", ".s32", ".b64", ".u64", ".s64"}) {
    add_bits(set, type);
  }
  for (const char* type : {".u16", ".b16"}) add_integers<uint16_t>(set, type);
  for (const char* type : {".u32", ".b32"}) add_integers<uint32_t>(set, type);
  for (const char* type : {".u64", ".b64"}) add_integers<uint64_t>(set, type);
  add_integers<int16_t>(set, ".s16");
  add_integers<int32_t>(set, ".s32");
  add_integers<int64_t>(set, ".s64");
  add_byte_operations(set);
  add_floats(set);
  add_halves(set);
  set["mov.u64.globaltimer"] = lanewise([] {
    return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
  });
}

}  // namespace moraine::simulator
