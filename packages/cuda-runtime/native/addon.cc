// The addon's entry. src/native.ts declares what it exports.
#include <napi.h>

#include "driver_binding.h"
#include "ram_binding.h"

static Napi::Object initialize(Napi::Env env, Napi::Object exports) {
  moraine::bind_ram(env, exports);
  exports["openDriver"] = Napi::Function::New(env, moraine::cuda::open_driver, "openDriver");
  return exports;
}

NODE_API_MODULE(cuda_runtime, initialize)
