// The instructions that load, store and copy.
#include <atomic>
#include <cstring>

#include "instructions.h"
#include "machine.h"
#include "numbers.h"

namespace moraine::simulator {

namespace {

template <class T, int kCount>
void load(Warp& warp, const Instruction& in) {
  warp.for_each_lane([&](int lane) {
    T values[kCount];
    const uint8_t* source = warp.locate(in.space, in.operands[kCount], lane, sizeof values);
    if (in.space == Space::kShared) warp.unfenced_loads.add(source, sizeof values);
    std::memcpy(values, source, sizeof values);
    for (int i = 0; i < kCount; ++i) warp.write(in.operands[i])[lane] = values[i];
  });
}

template <class T, int kCount>
void store(Warp& warp, const Instruction& in) {
  warp.for_each_lane([&](int lane) {
    T values[kCount];
    for (int i = 0; i < kCount; ++i) values[i] = warp.read(in.operands[1 + i])[lane];
    std::memcpy(warp.locate(in.space, in.operands[0], lane, sizeof values), values, sizeof values);
  });
}

template <class T>
void add_type(InstructionSet& set, std::initializer_list<std::string> names) {
  for (const std::string& type : names) {
    set["ld" + type] = {load<T, 1>};
    set["ld.v2" + type] = {load<T, 2>};
    set["ld.v4" + type] = {load<T, 4>};
    set["st" + type] = {store<T, 1>};
    set["st.v2" + type] = {store<T, 2>};
    set["st.v4" + type] = {store<T, 4>};
  }
}

/** One thread runs all warps, so nothing comes between the load and the store. */
template <class T>
void atomic_add(Warp& warp, const Instruction& in) {
  warp.for_each_lane([&](int lane) {
    T& value = *reinterpret_cast<T*>(warp.locate(in.space, in.operands[1], lane, sizeof(T)));
    const T addend = from_bits<T>(warp.read(in.operands[2])[lane]);
    warp.write(in.operands[0])[lane] = to_bits(std::exchange(value, value + addend));
  });
}

template <int kDirection>
void convert_address(Warp& warp, const Instruction& in) {
  warp.for_each_lane([&](int lane) {
    warp.write(in.operands[0])[lane] =
        warp.read(in.operands[1])[lane] + kDirection * static_cast<uint64_t>(in.space);
  });
}

/** From its start until it is waited for, a copy's target holds neither the old nor the new. */
BackgroundCopy begin_copy(Warp& warp, const Instruction& in, int lane, size_t bytes) {
  const size_t unit = std::min<size_t>(bytes, 16);
  if (bytes == 0 || bytes % unit) throw Fault("a copy that is no multiple of 16 bytes");
  const auto locate = [&](Space space, Operand start) {
    warp.locate(space, {start.slot, start.offset + static_cast<int64_t>(bytes - unit)}, lane, unit);
    return warp.locate(space, start, lane, unit);
  };
  uint8_t* target = locate(Space::kShared, in.operands[0]);
  std::memset(target, kPoison, bytes);
  return {target, locate(Space::kGlobal, in.operands[1]), bytes};
}

void complete(const BackgroundCopy& copy) { std::memcpy(copy.target, copy.source, copy.bytes); }

void copy_async(Warp& warp, const Instruction& in) {
  static constexpr uint8_t kZeros[16] = {};
  warp.for_each_lane([&](int lane) {
    BackgroundCopy copy = begin_copy(warp, in, lane, warp.read(in.operands[2])[lane]);
    const uint32_t present =
        warp.read(in.operands[std::min<size_t>(3, in.operands.size() - 1)])[lane];
    if (present == 0) copy.source = kZeros;
    if (present != 0 && present != copy.bytes) throw Fault("partial copies are not simulated");
    warp.copies.push_back({copy, lane, warp.closed_groups[lane]});
  });
}

void commit_copy_group(Warp& warp, const Instruction&) {
  warp.for_each_lane([&](int lane) { ++warp.closed_groups[lane]; });
}

void await_copy_groups(Warp& warp, const Instruction& in) {
  const int left_open = warp.read(in.operands[0])[0];
  std::erase_if(warp.copies, [&](const GroupedCopy& copy) {
    const bool awaited =
        warp.active >> copy.lane & 1 && copy.group < warp.closed_groups[copy.lane] - left_open;
    if (awaited) complete(copy);
    return awaited;
  });
}

MemoryBarrier& barrier_at(Warp& warp, Operand address, int lane) {
  return warp.block.memory_barriers[warp.locate(Space::kShared, address, lane, 8)];
}

void init_barrier(Warp& warp, const Instruction& in) {
  warp.for_each_lane([&](int lane) {
    barrier_at(warp, in.operands[0], lane).expected_arrivals = warp.read(in.operands[1])[lane];
  });
}

void expect_bytes(Warp& warp, const Instruction& in) {
  warp.for_each_lane([&](int lane) {
    barrier_at(warp, in.operands[0], lane).expected_bytes +=
        from_bits<uint32_t>(warp.read(in.operands[1])[lane]);
  });
}

void arrive(Warp& warp, const Instruction& in) {
  warp.for_each_lane([&](int lane) { ++barrier_at(warp, in.operands[1], lane).arrivals; });
}

void copy_bulk(Warp& warp, const Instruction& in) {
  warp.for_each_lane([&](int lane) {
    const uint32_t bytes = warp.read(in.operands[2])[lane];
    const BackgroundCopy copy = begin_copy(warp, in, lane, bytes);
    if (warp.unfenced_loads.meets(copy.target, bytes))
      throw Fault("a bulk copy may overtake a load");
    barrier_at(warp, in.operands[3], lane).copies.push_back(copy);
  });
}

void try_wait(Warp& warp, const Instruction& in) {
  warp.for_each_lane([&](int lane) {
    MemoryBarrier& barrier = barrier_at(warp, in.operands[1], lane);
    if (barrier.expected_arrivals == 0) throw Fault("a barrier is used before it is set up");
    if (barrier.arrivals == barrier.expected_arrivals) {
      for (const BackgroundCopy& copy : std::exchange(barrier.copies, {})) {
        complete(copy);
        barrier.expected_bytes -= copy.bytes;
      }
      if (barrier.expected_bytes != 0) throw Fault("a barrier expects other bytes than arrive");
      barrier.arrivals = 0;
      barrier.phase ^= 1;
    }
    warp.write(in.operands[0])[lane] = barrier.phase ^ warp.read(in.operands[2])[lane];
  });
}

void fence(Warp&, const Instruction&) { std::atomic_thread_fence(std::memory_order_seq_cst); }

}  // namespace

void add_memory_access(InstructionSet& set) {
  add_type<uint8_t>(set, {".u8", ".b8"});
  add_type<uint16_t>(set, {".u16", ".b16"});
  add_type<uint32_t>(set, {".u32", ".b32", ".f32"});
  add_type<uint64_t>(set, {".u64", ".b64", ".s64"});
  add_type<int8_t>(set, {".s8"});
  add_type<int16_t>(set, {".s16"});
  add_type<int32_t>(set, {".s32"});
  set["atom.add.u32"] = {atomic_add<uint32_t>};
  set["atom.add.f32"] = {atomic_add<float>};
  set["cvta.u64"] = {convert_address<1>};
  set["cvta.to.u64"] = {convert_address<-1>};
  set["cp.async"] = {copy_async};
  set["cp.async.commit_group"] = {commit_copy_group};
  set["cp.async.wait_group"] = {await_copy_groups};
  set["cp.async.bulk.mbarrier"] = {copy_bulk};
  set["mbarrier.init.b64"] = {init_barrier};
  set["mbarrier.expect_tx.b64"] = {expect_bytes};
  set["mbarrier.arrive.b64"] = {arrive};
  set["mbarrier.try_wait.parity.b64"] = {try_wait, Flow::kPoll};
  set["membar.sys"] = {fence};
  set["fence.proxy.async"] = {[](Warp& warp, const Instruction&) { warp.unfenced_loads = {}; }};
  for (const char* hint : {"prefetch", "cp.async.bulk.prefetch", "createpolicy.fractional.b64"}) {
    set[hint] = {[](Warp&, const Instruction&) {}};
  }
}

}  // namespace moraine::simulator
