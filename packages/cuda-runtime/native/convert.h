// Values and promises across the JavaScript boundary. Addresses and handles cross it as numbers:
// they have 47 bits, and a double holds 53.
#pragma once

#include <napi.h>

#include <cstdint>
#include <functional>
#include <type_traits>
#include <utility>

namespace moraine {

template <typename T>
T from_number(double number) {
  if constexpr (std::is_pointer_v<T>) {
    return reinterpret_cast<T>(static_cast<uintptr_t>(number));
  } else {
    return static_cast<T>(number);
  }
}

template <typename T>
T from_js(Napi::Value value) {
  return from_number<T>(value.As<Napi::Number>().DoubleValue());
}

template <typename T>
Napi::Value to_js(Napi::Env env, T value) {
  if constexpr (std::is_pointer_v<T>) {
    return to_js(env, reinterpret_cast<uintptr_t>(value));
  } else {
    return Napi::Number::New(env, static_cast<double>(value));
  }
}

template <typename First, typename Second>
Napi::Value to_js(Napi::Env env, First first, Second second) {
  auto pair = Napi::Array::New(env, 2);
  pair[0u] = to_js(env, first);
  pair[1u] = to_js(env, second);
  return pair;
}

// Runs `work` off the event loop, and promises its result.
inline Napi::Value in_background(Napi::Env env, std::function<uint64_t()> work) {
  struct Job final : Napi::AsyncWorker {
    Job(Napi::Env env, std::function<uint64_t()> work)
        : AsyncWorker(env), deferred(env), work(std::move(work)) {}
    void Execute() override { result = work(); }
    void OnOK() override { deferred.Resolve(to_js(Env(), result)); }
    void OnError(const Napi::Error& error) override { deferred.Reject(error.Value()); }

    Napi::Promise::Deferred deferred;
    std::function<uint64_t()> work;
    uint64_t result = 0;
  };
  auto* job = new Job(env, std::move(work));  // deletes itself
  job->Queue();
  return job->deferred.Promise();
}

}  // namespace moraine
