// RAM for JavaScript: mappings, views and copies. The TypeScript side has checked every range.
#pragma once

#include <napi.h>

#include <cstring>
#include <vector>

#include "bulk.h"
#include "convert.h"
#include "files.h"
#include "os.h"

namespace moraine {

inline void bind_ram(Napi::Env env, Napi::Object exports) {
  using Call = const Napi::CallbackInfo&;
  const auto define = [&](const char* name, auto body) {
    exports[name] = Napi::Function::New(env, body, name);
  };
  static constexpr auto range = [](Call call) {
    return std::span(from_js<char*>(call[0]), from_js<size_t>(call[1]));
  };

  define("mapAnonymous", [](Call call) {
    return to_js(call.Env(), os::map_anonymous(from_js<size_t>(call[0])).data());
  });
  define("mapFile", [](Call call) {
    const auto mapping = files::map(call[0].As<Napi::String>(), call[1].As<Napi::Boolean>());
    return to_js(call.Env(), mapping.data(), mapping.size());
  });
  define("checkFile", [](Call call) { files::check(from_js<const char*>(call[0])); });
  define("unmapFile", [](Call call) { files::unmap(from_js<const char*>(call[0])); });
  exports["copyFunction"] = to_js(env, files::copy_urgently);
  define("unmap", [](Call call) { os::unmap(range(call)); });
  define("touch", [](Call call) {
    return in_background(call.Env(), [bytes = range(call), threads = from_js<size_t>(call[2])] {
      bulk::touch(bytes, threads);
      return 0;
    });
  });

  define("view", [](Call call) {
    const auto bytes = range(call);
    return Napi::ArrayBuffer::New(call.Env(), bytes.data(), bytes.size());
  });
  define("detach", [](Call call) { call[0].As<Napi::ArrayBuffer>().Detach(); });

  define("fill", [](Call call) {
    const auto target = range(call);
    std::memset(target.data(), from_js<int>(call[2]), target.size());
  });
  define("copy", [](Call call) {
    const auto target = range(call);
    files::copy(target.data(), from_js<const char*>(call[2]), target.size());
  });
  define("copyMany", [](Call call) {
    const auto fields = call[0].As<Napi::Float64Array>();
    std::vector<bulk::Copy> copies;
    for (size_t at = 0; at + 3 <= fields.ElementLength(); at += 3) {
      copies.push_back({from_number<char*>(fields[at]), from_number<const char*>(fields[at + 1]),
                        from_number<size_t>(fields[at + 2])});
    }
    const auto threads = from_js<size_t>(call[1]);
    const bool background = call[2].As<Napi::Boolean>();
    return in_background(call.Env(), [copies = std::move(copies), threads, background] {
      bulk::copy(copies, threads, background);
      return 0;
    });
  });
}

}  // namespace moraine
