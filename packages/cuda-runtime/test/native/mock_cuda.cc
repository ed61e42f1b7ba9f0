// A stand-in for libcuda, so that the binding runs with no GPU. It is as strict as the driver about
// its arguments, and knows the two kernels of test/kernels.ts by name. All streams share one queue,
// which runs only when an event has been polled a few times or the context is synchronised.
#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string_view>
#include <vector>

#include "driver.h"

using namespace moraine::cuda;

namespace {

constexpr Result kOutOfMemory = 2, kInvalidImage = 200, kInvalidContext = 201, kNotFound = 500;
constexpr Result kOutOfResources = 701, kNotInCapture = 900;
constexpr size_t kTotalBytes = size_t{1} << 30;
// Device addresses are not host addresses, so mixing them up crashes.
constexpr Address kDeviceBit = Address{1} << 50;

using Work = std::vector<std::function<void()>>;
struct Stream {
  std::unique_ptr<Work> capture;
};
struct Event {
  std::shared_ptr<double> milliseconds;  // negative until done
  int polls = 0;
};
struct Function {
  std::vector<size_t> parameter_ends;
  unsigned shared_limit = 48 * 1024;
};
struct Module {
  Function add{{8, 12, 16}}, reverse{{8, 12}};
};
struct Parameters {
  Address data;
  uint32_t count, amount;
};

int the_context;
thread_local Handle current;
Work queued;
int captures = 0;
std::map<Address, size_t> allocations;
std::mutex pinned_mutex;
std::map<void*, size_t> pinned;

template <typename T>
T& as(Handle handle) {
  return *static_cast<T*>(handle);
}

template <typename T>
Result create(Handle* handle, T value = {}) {
  if (current != &the_context) return kInvalidContext;
  *handle = new T(std::move(value));
  return kSuccess;
}

template <typename T>
Result destroy(Handle handle) {
  delete static_cast<T*>(handle);
  return kSuccess;
}

void* ram(Address address) { return reinterpret_cast<void*>(address ^ kDeviceBit); }

Result enqueue(Handle stream, std::function<void()> work) {
  const auto& capture = as<Stream>(stream).capture;
  (capture ? *capture : queued).push_back(std::move(work));
  return kSuccess;
}

Result copy(void* target, const void* source, size_t bytes, Handle stream) {
  return enqueue(stream, [=] { std::memcpy(target, source, bytes); });
}

void run_queued() {
  for (const auto& work : queued) work();
  queued.clear();
}

template <typename T>
Result give(T* out, std::type_identity_t<T> value) {
  *out = value;
  return kSuccess;
}

}  // namespace

extern "C" {

#define DECLARE(name, suffix, ...) Result name##suffix(__VA_ARGS__);
MORAINE_CUDA_CALLS(DECLARE)

Result cuGetErrorName(Result result, const char** name) {
  return give(name, result == kOutOfMemory ? "CUDA_ERROR_OUT_OF_MEMORY" : nullptr);
}
Result cuGetErrorString(Result, const char** text) { return give(text, "the mock refuses"); }

Result cuInit(unsigned) { return kSuccess; }
Result cuDeviceGetCount(int* count) { return give(count, 1); }
Result cuDeviceGet(int* device, int ordinal) { return give(device, ordinal); }
Result cuDeviceGetName(char* name, int bytes, int) {
  std::strncpy(name, "Mock GPU", bytes);
  return kSuccess;
}
Result cuDeviceGetAttribute(int* value, int attribute, int) {
  return give(value, attribute == 16 ? 132 : attribute == 75 ? 9 : 0);
}
Result cuDevicePrimaryCtxRetain(Handle* context, int) { return give(context, &the_context); }
Result cuDevicePrimaryCtxRelease_v2(int) { return kSuccess; }
Result cuCtxSetCurrent(Handle context) { return give(&current, context); }
Result cuCtxSynchronize() {
  if (captures > 0) return kNotInCapture;
  run_queued();
  return kSuccess;
}

Result cuMemGetInfo_v2(size_t* free, size_t* total) {
  *free = *total = kTotalBytes;
  for (const auto& [address, bytes] : allocations) *free -= bytes;
  return kSuccess;
}
Result cuMemAlloc_v2(Address* address, size_t bytes) {
  if (current != &the_context) return kInvalidContext;
  if (bytes == 0) return kInvalidValue;
  if (bytes > kTotalBytes) return kOutOfMemory;
  *address = reinterpret_cast<Address>(std::aligned_alloc(256, (bytes + 255) & -256)) | kDeviceBit;
  allocations[*address] = bytes;
  return kSuccess;
}
Result cuMemFree_v2(Address address) {
  if (allocations.erase(address) == 0) return kInvalidValue;
  std::free(ram(address));
  return kSuccess;
}
Result cuMemHostRegister_v2(void* start, size_t bytes, unsigned) {
  if (current != &the_context) return kInvalidContext;
  const std::lock_guard lock(pinned_mutex);
  return bytes > 0 && pinned.emplace(start, bytes).second ? kSuccess : kInvalidValue;
}
Result cuMemHostUnregister(void* start) {
  const std::lock_guard lock(pinned_mutex);
  return pinned.erase(start) ? kSuccess : kInvalidValue;
}
Result cuMemHostGetDevicePointer_v2(Address* address, void* start, unsigned) {
  return give(address, reinterpret_cast<Address>(start) | kDeviceBit);
}

Result cuMemcpyAsync(Address target, Address source, size_t bytes, Handle stream) {
  return copy(ram(target | kDeviceBit), ram(source | kDeviceBit), bytes, stream);
}
Result cuMemcpyHtoDAsync_v2(Address target, const void* source, size_t bytes, Handle stream) {
  return copy(ram(target), source, bytes, stream);
}
Result cuMemcpyDtoHAsync_v2(void* target, Address source, size_t bytes, Handle stream) {
  return copy(target, ram(source), bytes, stream);
}
Result cuMemcpyDtoDAsync_v2(Address target, Address source, size_t bytes, Handle stream) {
  return copy(ram(target), ram(source), bytes, stream);
}
Result cuMemsetD8Async(Address target, unsigned char byte, size_t bytes, Handle stream) {
  return enqueue(stream, [=] { std::memset(ram(target), byte, bytes); });
}

Result cuStreamCreate(Handle* stream, unsigned) { return create<Stream>(stream); }
Result cuStreamDestroy_v2(Handle stream) { return destroy<Stream>(stream); }
Result cuStreamWaitEvent(Handle, Handle, unsigned) { return kSuccess; }
Result cuEventCreate(Handle* event, unsigned) { return create<Event>(event); }
Result cuEventDestroy_v2(Handle event) { return destroy<Event>(event); }
Result cuEventRecord(Handle event, Handle stream) {
  const auto milliseconds = std::make_shared<double>(-1);
  as<Event>(event) = {milliseconds};
  return enqueue(stream, [=] {
    const auto now = std::chrono::steady_clock::now().time_since_epoch();
    *milliseconds = std::chrono::duration<double, std::milli>(now).count();
  });
}
Result cuEventQuery(Handle event) {
  if (++as<Event>(event).polls > 2) run_queued();
  return *as<Event>(event).milliseconds < 0 ? kNotReady : kSuccess;
}
Result cuEventElapsedTime_v2(float* elapsed, Handle start, Handle end) {
  return give(elapsed, *as<Event>(end).milliseconds - *as<Event>(start).milliseconds);
}

Result cuModuleLoadData(Handle* module, const void* image) {
  const std::string_view text(static_cast<const char*>(image));
  return text.starts_with(".version") && text.ends_with("}") ? create<Module>(module)
                                                             : kInvalidImage;
}
Result cuModuleUnload(Handle module) { return destroy<Module>(module); }
Result cuModuleGetFunction(Handle* function, Handle module, const char* name) {
  if (std::string_view(name) == "add") return give(function, &as<Module>(module).add);
  if (std::string_view(name) == "reverse") return give(function, &as<Module>(module).reverse);
  return kNotFound;
}
Result cuFuncGetParamInfo(Handle function, size_t index, size_t* offset, size_t* bytes) {
  const auto& ends = as<Function>(function).parameter_ends;
  if (index >= ends.size()) return kInvalidValue;
  *offset = index == 0 ? 0 : ends[index - 1];
  return give(bytes, ends[index] - *offset);
}
Result cuFuncSetAttribute(Handle function, int, int value) {
  return give(&as<Function>(function).shared_limit, value);
}
Result cuLaunchKernelEx(const LaunchConfig* config, Handle handle, void**, void** extra) {
  const Function& function = as<Function>(handle);
  const size_t bytes = *static_cast<size_t*>(extra[3]);
  if (bytes != function.parameter_ends.back()) return kOutOfResources;
  if (config->shared_bytes > function.shared_limit || config->block[0] > 1024) return kInvalidValue;
  Parameters given{};
  std::memcpy(&given, extra[1], bytes);
  const size_t threads = size_t{config->grid[0]} * config->block[0];
  return enqueue(config->stream, [=] {
    auto* data = static_cast<uint32_t*>(ram(given.data));
    if (bytes < sizeof given) return std::reverse(data, data + given.count);
    for (size_t i = 0; i < std::min<size_t>(given.count, threads); ++i) data[i] += given.amount;
  });
}

Result cuStreamBeginCapture_v2(Handle stream, int) {
  as<Stream>(stream).capture = std::make_unique<Work>();
  ++captures;
  return kSuccess;
}
Result cuStreamEndCapture(Handle stream, Handle* graph) {
  --captures;
  return give(graph, as<Stream>(stream).capture.release());
}
Result cuGraphInstantiateWithFlags(Handle* executable, Handle graph, unsigned long long) {
  return create(executable, as<Work>(graph));
}
Result cuGraphUpload(Handle, Handle) { return kSuccess; }
Result cuGraphLaunch(Handle executable, Handle stream) {
  for (const auto& work : as<Work>(executable)) enqueue(stream, work);
  return kSuccess;
}
Result cuGraphDestroy(Handle graph) { return destroy<Work>(graph); }
Result cuGraphExecDestroy(Handle executable) { return destroy<Work>(executable); }

}  // extern "C"
