#include "layouts.h"

#define MORAINE_REFLECT
#include "../cuda/launch_args.h"

namespace moraine::addon {

Napi::Object describeLayouts(Napi::Env env) {
  Napi::Object all = Napi::Object::New(env);
  for (const auto& [name, layout] : layouts) {
    Napi::Array fields = Napi::Array::New(env);
    for (const FieldLayout& field : layout.fields) {
      Napi::Object entry = Napi::Object::New(env);
      entry.Set("name", field.name);
      entry.Set("type", field.type);
      entry.Set("offset", field.offset);
      entry.Set("bytes", field.bytes);
      entry.Set("length", field.length);
      fields.Set(fields.Length(), entry);
    }
    Napi::Object entry = Napi::Object::New(env);
    entry.Set("bytes", layout.bytes);
    entry.Set("fields", fields);
    all.Set(name, entry);
  }
  return all;
}

}  // namespace moraine::addon
