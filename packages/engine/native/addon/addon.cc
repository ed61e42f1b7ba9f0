// The module that src/backend/addon.ts describes.

#include "../cpu/kernels.h"
#include "../cpu/os.h"
#include "../cuda/packing.h"
#include "arguments.h"
#include "layouts.h"
#include "pool_object.h"

namespace moraine::addon {
namespace {

Napi::Array listFormats(Napi::Env env) {
  Napi::Array ids = Napi::Array::New(env);
#define MORAINE_APPEND(Format, id) ids.Set(ids.Length(), id);
  MORAINE_FORMATS(MORAINE_APPEND)
#undef MORAINE_APPEND
  return ids;
}

Napi::Object listPackedBytes(Napi::Env env) {
  Napi::Object bytes = Napi::Object::New(env);
#define MORAINE_SET_BYTES(Format, id) bytes.Set(uint32_t{id}, Packing<Format>::kBytes);
  MORAINE_FORMATS(MORAINE_SET_BYTES)
#undef MORAINE_SET_BYTES
  return bytes;
}

Napi::Array listInstructionSets(Napi::Env env) {
  Napi::Array names = Napi::Array::New(env);
  for (const cpu::Kernels* set : cpu::supportedKernels()) names.Set(names.Length(), set->name);
  return names;
}

Napi::Value compile(const Napi::CallbackInfo& info) { return wrapProgram(info[0]); }
void gather(const Napi::CallbackInfo& info) { toGather(info[0]).run(); }

Napi::Object initialise(Napi::Env env, Napi::Object exports) {
  exports.Set("layouts", describeLayouts(env));
  exports.Set("constants", describeConstants(env));
  exports.Set("formats", listFormats(env));
  exports.Set("packedBytes", listPackedBytes(env));
  exports.Set("instructionSets", listInstructionSets(env));
  exports.Set("performanceCores", cpu::performanceCores());
  exports.Set("Pool", definePool(env));
  exports.Set("compile", Napi::Function::New<compile>(env, "compile"));
  exports.Set("gather", Napi::Function::New<gather>(env, "gather"));
  return exports;
}

}  // namespace

NODE_API_MODULE(engine, initialise)

}  // namespace moraine::addon
