#include "layouts.h"

#define MORAINE_REFLECT
#include "../common/exact.h"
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

Napi::Object describeConstants(Napi::Env env) {
  Napi::Object all = Napi::Object::New(env);
#define SHARE(name) all.Set(#name, static_cast<int>(name))
  SHARE(kMaxWindow), SHARE(kMaxStreams), SHARE(kMaxProjections), SHARE(kPagePositions);
  SHARE(kKvF32), SHARE(kKvF16), SHARE(kKv8), SHARE(kBuckets), SHARE(kBucketDepth), SHARE(kGroup);
  SHARE(kMaxExperts), SHARE(kMaxUsed), SHARE(kMaxRoutes), SHARE(kMaxSpares);
  SHARE(kMaxSpareBuffers), SHARE(kWindowSplits), SHARE(kTileSide);
  SHARE(kGemmBytes), SHARE(kTileBytes), SHARE(kFlashRows), SHARE(kFlashKeys),
      SHARE(kPreparedTokens);
  SHARE(kStripRows), SHARE(kStripColumns), SHARE(kMaxTeamWarps), SHARE(kTileZeros);
  SHARE(kTeamSumFloats), SHARE(kHyperWarps), SHARE(kChooseThreads);
  SHARE(kPatchHeadWidth), SHARE(kIdentity), SHARE(kTanhGelu), SHARE(kExactGelu);
#undef SHARE
  return all;
}

}  // namespace moraine::addon
