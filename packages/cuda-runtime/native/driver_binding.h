// The CUDA driver for JavaScript, call for call and under the same names. A failure throws the
// error class that TypeScript hands in; lifetimes and ranges are its business.
#pragma once

#include <napi.h>

#include <memory>
#include <string>
#include <tuple>
#include <utility>

#include "convert.h"
#include "driver.h"

namespace moraine::cuda {

// One opening of the driver, shared by the JavaScript functions that call it.
class Binding : public std::enable_shared_from_this<Binding> {
 public:
  using Call = const Napi::CallbackInfo&;

  Binding(const Driver& driver, Napi::Function error_class)
      : driver(driver), error_class_(Napi::Persistent(error_class)) {}

  void check(const char* call, Result result) const {
    if (result == kSuccess) return;
    const char *code = nullptr, *description = nullptr;
    driver.cuGetErrorName(result, &code);
    driver.cuGetErrorString(result, &description);
    const Napi::Env env = error_class_.Env();
    throw Napi::Error(
        env,
        error_class_.New({Napi::String::New(env, call),
                          Napi::String::New(env, code ? code : std::to_string(result)),
                          Napi::String::New(env, description ? description : "unknown error")}));
  }

  // Defines `name` as body(binding, call), run with our context current: another device may have
  // been used on this thread since.
  template <typename Body>
  void define(Napi::Object exports, const char* name, Body body) {
    const auto entry = [self = shared_from_this(), body](Call call) {
      if (self->context)
        self->check("cuCtxSetCurrent", self->driver.cuCtxSetCurrent(self->context));
      return body(*self, call);
    };
    exports[name] = Napi::Function::New(exports.Env(), entry, name);
  }

  // For a call that takes only numbers.
  template <typename... In>
  void forward(Napi::Object exports, const char* name, Result (*entry)(In...)) {
    define(exports, name, [name, entry](Binding& self, Call call) {
      self.check(name, std::apply(entry, arguments<In...>(call)));
    });
  }

  // For a call that takes only numbers, and gives its result through its first parameter.
  template <typename Out, typename... In>
  void forward_result(Napi::Object exports, const char* name, Result (*entry)(Out*, In...)) {
    define(exports, name, [name, entry](Binding& self, Call call) {
      Out out{};
      self.check(name, std::apply(entry, std::tuple_cat(std::tuple(&out), arguments<In...>(call))));
      return to_js(call.Env(), out);
    });
  }

  const Driver driver;
  Handle context = nullptr;

 private:
  template <typename... In>
  static std::tuple<In...> arguments(Call call) {
    return [&]<size_t... Index>(std::index_sequence<Index...>) {
      return std::tuple<In...>(from_js<In>(call[Index])...);
    }(std::index_sequence_for<In...>());
  }

  Napi::FunctionReference error_class_;
};

#define MORAINE_CALL(name, ...) self.check(#name, self.driver.name(__VA_ARGS__))

// (function, stream, grid x y z, block x y z, shared bytes, overlap, parameters, their size)
inline void launch(Binding& self, Binding::Call call) {
  const auto count = [&](size_t index) { return from_js<unsigned>(call[index]); };
  LaunchAttribute overlap{kProgrammaticStreamSerialization, 1, {}};
  const bool overlaps = call[9].As<Napi::Boolean>();
  const LaunchConfig config{.grid = {count(2), count(3), count(4)},
                            .block = {count(5), count(6), count(7)},
                            .shared_bytes = count(8),
                            .stream = from_js<Handle>(call[1]),
                            .attributes = overlaps ? &overlap : nullptr,
                            .attribute_count = overlaps ? 1u : 0u};
  size_t bytes = count(11);
  void* extra[] = {reinterpret_cast<void*>(kParameterBuffer),
                   call[10].As<Napi::Uint8Array>().Data(),
                   reinterpret_cast<void*>(kParameterBufferSize), &bytes,
                   reinterpret_cast<void*>(kParameterEnd)};
  MORAINE_CALL(cuLaunchKernelEx, &config, from_js<Handle>(call[0]), nullptr,
               bytes > 0 ? extra : nullptr);
}

// Where a kernel's last parameter ends. The driver tells their number only by refusing an index.
inline Napi::Value parameter_bytes(Binding& self, Binding::Call call) {
  size_t end = 0;
  for (size_t index = 0;; ++index) {
    size_t offset = 0, bytes = 0;
    const Result result =
        self.driver.cuFuncGetParamInfo(from_js<Handle>(call[0]), index, &offset, &bytes);
    if (result == kInvalidValue) return to_js(call.Env(), end);
    self.check("cuFuncGetParamInfo", result);
    end = offset + bytes;
  }
}

// Promises the device's address of the RAM, or 0 if the system refuses to pin it.
inline Napi::Value pin(Binding& self, Binding::Call call) {
  void* ram = from_js<void*>(call[0]);
  const auto bytes = from_js<size_t>(call[1]);
  return in_background(call.Env(), [driver = self.driver, context = self.context, ram, bytes] {
    Address address = 0;
    if (driver.cuCtxSetCurrent(context) == kSuccess &&
        driver.cuMemHostRegister(ram, bytes, kRegisterPortableAndMapped) == kSuccess &&
        driver.cuMemHostGetDevicePointer(&address, ram, 0) != kSuccess) {
      driver.cuMemHostUnregister(ram);
      address = 0;
    }
    driver.cuCtxSetCurrent(nullptr);
    return address;
  });
}

// (library, error class)
inline Napi::Value open_driver(Binding::Call opening) {
  using Call = Binding::Call;
  const auto binding = std::make_shared<Binding>(load_driver(opening[0].As<Napi::String>()),
                                                 opening[1].As<Napi::Function>());
  const auto exports = Napi::Object::New(opening.Env());

#define MORAINE_FORWARD(name) binding->forward(exports, #name, binding->driver.name)
  MORAINE_FORWARD(cuInit);
  MORAINE_FORWARD(cuDevicePrimaryCtxRelease);
  MORAINE_FORWARD(cuCtxSynchronize);
  MORAINE_FORWARD(cuMemFree);
  MORAINE_FORWARD(cuMemHostUnregister);
  MORAINE_FORWARD(cuMemcpyAsync);
  MORAINE_FORWARD(cuMemcpyHtoDAsync);
  MORAINE_FORWARD(cuMemcpyDtoHAsync);
  MORAINE_FORWARD(cuMemcpyDtoDAsync);
  MORAINE_FORWARD(cuMemsetD8Async);
  MORAINE_FORWARD(cuStreamDestroy);
  MORAINE_FORWARD(cuStreamWaitEvent);
  MORAINE_FORWARD(cuEventDestroy);
  MORAINE_FORWARD(cuEventRecord);
  MORAINE_FORWARD(cuModuleUnload);
  MORAINE_FORWARD(cuFuncSetAttribute);
  MORAINE_FORWARD(cuStreamBeginCapture);
  MORAINE_FORWARD(cuGraphUpload);
  MORAINE_FORWARD(cuGraphLaunch);
  MORAINE_FORWARD(cuGraphDestroy);
  MORAINE_FORWARD(cuGraphExecDestroy);
#undef MORAINE_FORWARD

#define MORAINE_FORWARD_RESULT(name) binding->forward_result(exports, #name, binding->driver.name)
  MORAINE_FORWARD_RESULT(cuDeviceGetCount);
  MORAINE_FORWARD_RESULT(cuDeviceGet);
  MORAINE_FORWARD_RESULT(cuDeviceGetAttribute);
  MORAINE_FORWARD_RESULT(cuMemAlloc);
  MORAINE_FORWARD_RESULT(cuStreamCreate);
  MORAINE_FORWARD_RESULT(cuEventCreate);
  MORAINE_FORWARD_RESULT(cuEventElapsedTime);
  MORAINE_FORWARD_RESULT(cuGraphInstantiateWithFlags);
#undef MORAINE_FORWARD_RESULT

  const auto define = [&](const char* name, auto body) { binding->define(exports, name, body); };
  define("cuLaunchKernelEx", launch);
  define("parameterBytes", parameter_bytes);
  define("pin", pin);
  define("cuDevicePrimaryCtxRetain", [](Binding& self, Call call) {
    MORAINE_CALL(cuDevicePrimaryCtxRetain, &self.context, from_js<int>(call[0]));
  });
  define("cuDeviceGetName", [](Binding& self, Call call) {
    char name[256] = {};
    MORAINE_CALL(cuDeviceGetName, name, sizeof name - 1, from_js<int>(call[0]));
    return Napi::String::New(call.Env(), name);
  });
  define("cuMemGetInfo", [](Binding& self, Call call) {
    size_t free = 0, total = 0;
    MORAINE_CALL(cuMemGetInfo, &free, &total);
    return to_js(call.Env(), free, total);
  });
  define("cuEventQuery", [](Binding& self, Call call) {
    const Result result = self.driver.cuEventQuery(from_js<Handle>(call[0]));
    if (result != kNotReady) self.check("cuEventQuery", result);
    return Napi::Boolean::New(call.Env(), result == kSuccess);
  });
  define("cuModuleLoadData", [](Binding& self, Call call) {
    Handle module = nullptr;
    MORAINE_CALL(cuModuleLoadData, &module, call[0].As<Napi::Uint8Array>().Data());
    return to_js(call.Env(), module);
  });
  define("cuModuleGetFunction", [](Binding& self, Call call) {
    const std::string name = call[1].As<Napi::String>();
    Handle function = nullptr;
    self.check(("cuModuleGetFunction(" + name + ")").c_str(),
               self.driver.cuModuleGetFunction(&function, from_js<Handle>(call[0]), name.c_str()));
    return to_js(call.Env(), function);
  });
  define("cuStreamEndCapture", [](Binding& self, Call call) {
    Handle graph = nullptr;
    MORAINE_CALL(cuStreamEndCapture, from_js<Handle>(call[0]), &graph);
    return to_js(call.Env(), graph);
  });
  return exports;
}

#undef MORAINE_CALL

}  // namespace moraine::cuda
