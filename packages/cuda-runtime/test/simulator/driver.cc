// A stand-in for libcuda with a small consumer card behind it, which interprets PTX on the CPU.
// It is as strict as the driver about its arguments.
//
//   MORAINE_SIMULATED_SM          the card's compute capability, 120 by default
//   MORAINE_SIMULATED_DISPLAY     1 if the card drives a display
//   MORAINE_SIMULATED_PIN_BYTES   the most RAM that it pins. After a refusal it gives no more VRAM,
//                                 as has been seen under WSL2
#include "driver.h"

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "ptx.h"
#include "streams.h"

using namespace moraine::cuda;
using namespace moraine::simulator;

namespace {

constexpr Result kOutOfMemory = 2, kInvalidImage = 200, kInvalidContext = 201, kNotFound = 500;
constexpr Result kOutOfResources = 701, kLaunchFailed = 719, kNotInCapture = 900;
constexpr size_t kTotalBytes = size_t{4} << 30;
constexpr std::align_val_t kAlignment{256};
constexpr int kMultiprocessors = 12;
constexpr size_t kDefaultSharedBytes = 48 * 1024, kMostSharedBytes = 99 * 1024;
constexpr unsigned kMostBlocksInYAndZ = 65535;

struct Event {
  Mark mark;
  int polls = 0;
};
struct Function {
  const Kernel* kernel;
  size_t dynamic_shared_limit;
};
struct Module {
  PtxModule* ptx;
  std::map<const Kernel*, Function> functions;
};
using Graph = std::vector<Work>;

int the_context;
thread_local Handle current;
Streams streams;
int captures = 0;
size_t allocated_bytes = 0;
std::atomic<size_t> pinned_bytes = 0;
std::atomic<bool> refused_a_pin = false;
/** After a kernel's fault, every wait fails until the context is released. */
Result failure = kSuccess;

size_t setting(const char* variable, size_t otherwise) {
  const char* given = std::getenv(variable);
  return given ? std::strtoull(given, nullptr, 10) : otherwise;
}

int compute_capability() { return setting("MORAINE_SIMULATED_SM", 120); }

template <typename T>
T& as(Handle handle) {
  return *static_cast<T*>(handle);
}

template <typename T>
Result give(T* out, std::type_identity_t<T> value) {
  *out = value;
  return kSuccess;
}

template <typename T>
Result create(Handle* handle, T value = {}) {
  return current == &the_context ? give(handle, new T(std::move(value))) : kInvalidContext;
}

template <typename T>
Result destroy(Handle handle) {
  delete static_cast<T*>(handle);
  return kSuccess;
}

std::string last_fault = "the simulator refuses";

/** A fault becomes `result`, and its text that result's description. */
template <typename Action>
Result attempt(Result result, Action action) try {
  return action();
} catch (const Fault& fault) {
  last_fault = fault.what();
  return result;
}

Result run_until(const std::function<bool()>& done) {
  if (failure != kSuccess) return failure;
  return failure = attempt(kLaunchFailed, [&] {
           streams.run_until(done);
           return kSuccess;
         });
}

Result enqueue(Handle stream, Work work) {
  as<Stream>(stream).add(std::move(work));
  return kSuccess;
}

uint8_t* ram(Address address, size_t bytes) {
  reachable.find(address, bytes);
  return ram_at(address);
}

}  // namespace

extern "C" {

#define DECLARE(name, suffix, ...) Result name##suffix(__VA_ARGS__);
MORAINE_CUDA_CALLS(DECLARE)

Result cuGetErrorName(Result result, const char** name) {
  return give(name, result == kOutOfMemory ? "CUDA_ERROR_OUT_OF_MEMORY" : nullptr);
}
Result cuGetErrorString(Result, const char** text) { return give(text, last_fault.c_str()); }

Result cuInit(unsigned) { return kSuccess; }
Result cuDeviceGetCount(int* count) { return give(count, 1); }
Result cuDeviceGet(int* device, int ordinal) { return give(device, ordinal); }
Result cuDeviceGetName(char* name, int bytes, int) {
  std::strncpy(name, "Simulated GPU", bytes);
  return kSuccess;
}
Result cuDeviceGetAttribute(int* value, int attribute, int) {
  if (attribute == 16) return give(value, kMultiprocessors);
  if (attribute == 17)
    return give(value, static_cast<int>(setting("MORAINE_SIMULATED_DISPLAY", 0)));
  if (attribute == 75) return give(value, compute_capability() / 10);
  if (attribute == 76) return give(value, compute_capability() % 10);
  if (attribute == 97) return give(value, static_cast<int>(kMostSharedBytes));
  return kInvalidValue;
}
Result cuDevicePrimaryCtxRetain(Handle* context, int) { return give(context, &the_context); }
Result cuDevicePrimaryCtxRelease_v2(int) {
  if (std::exchange(failure, kSuccess) != kSuccess) streams = {};
  refused_a_pin = false;
  return kSuccess;
}
Result cuCtxSetCurrent(Handle context) { return give(&current, context); }
Result cuCtxSynchronize() {
  return captures > 0 ? kNotInCapture : run_until([] { return false; });
}

Result cuMemGetInfo_v2(size_t* free, size_t* total) {
  *total = kTotalBytes;
  return give(free, kTotalBytes - allocated_bytes);
}
Result cuMemAlloc_v2(Address* address, size_t bytes) {
  if (current != &the_context) return kInvalidContext;
  if (bytes == 0) return kInvalidValue;
  if (refused_a_pin || bytes > kTotalBytes - allocated_bytes) return kOutOfMemory;
  allocated_bytes += bytes;
  void* start = std::memset(operator new(bytes, kAlignment), kPoison, bytes);
  reachable.add({device_address(start), bytes});
  return give(address, device_address(start));
}
Result cuMemFree_v2(Address address) {
  const size_t bytes = reachable.remove(address);
  if (bytes == 0) return kInvalidValue;
  allocated_bytes -= bytes;
  operator delete(ram_at(address), kAlignment);
  return kSuccess;
}
Result cuMemHostRegister_v2(void* start, size_t bytes, unsigned) {
  if (current != &the_context) return kInvalidContext;
  if (pinned_bytes + bytes > setting("MORAINE_SIMULATED_PIN_BYTES", SIZE_MAX)) {
    refused_a_pin = true;
    return kOutOfMemory;
  }
  if (bytes == 0 || !reachable.add({device_address(start), bytes})) return kInvalidValue;
  pinned_bytes += bytes;
  return kSuccess;
}
Result cuMemHostUnregister(void* start) {
  const size_t bytes = reachable.remove(device_address(start));
  pinned_bytes -= bytes;
  return bytes > 0 ? kSuccess : kInvalidValue;
}
Result cuMemHostGetDevicePointer_v2(Address* address, void* start, unsigned) {
  return give(address, device_address(start));
}

Result cuMemcpyAsync(Address target, Address source, size_t bytes, Handle stream) {
  return enqueue(stream, [=] { std::memcpy(ram_at(target), ram_at(source), bytes); });
}
Result cuMemcpyHtoDAsync_v2(Address target, const void* source, size_t bytes, Handle stream) {
  return enqueue(stream, [=] { std::memcpy(ram(target, bytes), source, bytes); });
}
Result cuMemcpyDtoHAsync_v2(void* target, Address source, size_t bytes, Handle stream) {
  return enqueue(stream, [=] { std::memcpy(target, ram(source, bytes), bytes); });
}
Result cuMemcpyDtoDAsync_v2(Address target, Address source, size_t bytes, Handle stream) {
  return enqueue(stream, [=] { std::memcpy(ram(target, bytes), ram(source, bytes), bytes); });
}
Result cuMemsetD8Async(Address target, unsigned char byte, size_t bytes, Handle stream) {
  return enqueue(stream, [=] { std::memset(ram(target, bytes), byte, bytes); });
}

Result cuStreamCreate(Handle* stream, unsigned) {
  return current == &the_context ? give(stream, streams.create()) : kInvalidContext;
}
Result cuStreamDestroy_v2(Handle stream) { return give(&as<Stream>(stream).destroyed, true); }
Result cuStreamWaitEvent(Handle stream, Handle event, unsigned) {
  return enqueue(stream, as<Event>(event).mark);
}
Result cuEventCreate(Handle* event, unsigned) { return create<Event>(event); }
Result cuEventDestroy_v2(Handle event) { return destroy<Event>(event); }
Result cuEventRecord(Handle event, Handle stream) {
  const Mark mark = std::make_shared<std::optional<double>>();
  as<Event>(event) = {mark};
  return enqueue(stream, [=] {
    const auto now = std::chrono::steady_clock::now().time_since_epoch();
    *mark = std::chrono::duration<double, std::milli>(now).count();
  });
}
/** One look is not yet a wait. */
Result cuEventQuery(Handle handle) {
  Event& event = as<Event>(handle);
  const auto reached = [&] { return event.mark->has_value(); };
  if (++event.polls > 2 && run_until(reached) != kSuccess) return failure;
  return reached() ? kSuccess : kNotReady;
}
Result cuEventElapsedTime(float* elapsed, Handle start, Handle end) {
  return give(elapsed, **as<Event>(end).mark - **as<Event>(start).mark);
}

Result cuModuleLoadData(Handle* module, const void* start) {
  static std::map<std::pair<std::string, int>, std::unique_ptr<PtxModule>> known;
  return attempt(kInvalidImage, [&] {
    const std::string image(extent_of(start));
    auto& ptx = known[{image, compute_capability()}];
    if (!ptx) ptx = std::make_unique<PtxModule>(ptx_of(image, compute_capability()));
    return create(module, Module{ptx.get(), {}});
  });
}
Result cuModuleUnload(Handle module) { return destroy<Module>(module); }
Result cuModuleGetFunction(Handle* function, Handle handle, const char* name) {
  return attempt(kInvalidImage, [&] {
    Module& module = as<Module>(handle);
    const Kernel* kernel = module.ptx->kernel(name);
    if (!kernel) return kNotFound;
    const Function fresh{kernel, kDefaultSharedBytes - kernel->shared_bytes};
    return give(function, &module.functions.try_emplace(kernel, fresh).first->second);
  });
}
Result cuFuncGetParamInfo(Handle function, size_t index, size_t* offset, size_t* bytes) {
  const auto& parameters = as<Function>(function).kernel->parameters;
  if (index >= parameters.size()) return kInvalidValue;
  std::tie(*offset, *bytes) = parameters[index];
  return kSuccess;
}
Result cuFuncSetAttribute(Handle handle, int attribute, int value) {
  Function& function = as<Function>(handle);
  if (attribute != 8) return kSuccess;  // only the limit on dynamic shared memory matters here
  if (function.kernel->shared_bytes + value > kMostSharedBytes) return kInvalidValue;
  return give(&function.dynamic_shared_limit, value);
}
Result cuLaunchKernelEx(const LaunchConfig* config, Handle function, void**, void** extra) {
  const auto [kernel, dynamic_shared_limit] = as<Function>(function);
  const auto* parameters = static_cast<const uint8_t*>(extra[1]);
  const size_t bytes = *static_cast<size_t*>(extra[3]);
  const Sides grid = std::to_array(config->grid), block = std::to_array(config->block);
  const auto [last_offset, last_bytes] = kernel->parameters.back();
  if (bytes != last_offset + last_bytes) return kOutOfResources;
  if (config->shared_bytes > dynamic_shared_limit || volume(grid) == 0 || volume(block) == 0 ||
      volume(block) > kernel->most_threads || std::max(grid[1], grid[2]) > kMostBlocksInYAndZ) {
    return kInvalidValue;
  }
  const bool overlaps = config->attribute_count > 0 && config->attributes[0].value;
  return enqueue(
      config->stream,
      Launch{
          kernel, grid, block, config->shared_bytes, {parameters, parameters + bytes}, overlaps});
}

Result cuStreamBeginCapture_v2(Handle stream, int) {
  as<Stream>(stream).capture.emplace();
  ++captures;
  return kSuccess;
}
Result cuStreamEndCapture(Handle stream, Handle* graph) {
  --captures;
  return create(graph, *std::exchange(as<Stream>(stream).capture, {}));
}
Result cuGraphInstantiateWithFlags(Handle* executable, Handle graph, unsigned long long) {
  return create(executable, as<Graph>(graph));
}
Result cuGraphUpload(Handle, Handle) { return kSuccess; }
Result cuGraphLaunch(Handle executable, Handle stream) {
  for (const Work& work : as<Graph>(executable)) enqueue(stream, work);
  return kSuccess;
}
Result cuGraphDestroy(Handle graph) { return destroy<Graph>(graph); }
Result cuGraphExecDestroy(Handle executable) { return destroy<Graph>(executable); }

}  // extern "C"
