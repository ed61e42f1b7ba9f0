// The layouts of the structs that TypeScript fills.
#pragma once

#include <napi.h>

namespace moraine::addon {

Napi::Object describeLayouts(Napi::Env env);
Napi::Object describeConstants(Napi::Env env);

}  // namespace moraine::addon
