// The class `Pool` of src/backend/addon.ts.
#pragma once

#include <napi.h>

namespace moraine::addon {

Napi::Function definePool(Napi::Env env);

}  // namespace moraine::addon
