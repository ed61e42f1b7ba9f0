#include "arguments.h"

#include <algorithm>

namespace moraine::addon {
namespace {

constexpr napi_type_tag kProgramTag{0x6d6f7261696e652d, 0x70726f6772616d31};

void expect(bool holds, Napi::Value value, const char* name, const char* kind) {
  if (!holds) throw Napi::TypeError::New(value.Env(), std::string(name) + " must be " + kind);
}

bool isWhole(double number) { return number >= 0 && number < 0x1p53 && number == floor(number); }

bool isTyped(Napi::Value value, napi_typedarray_type type) {
  return value.IsTypedArray() && value.As<Napi::TypedArray>().TypedArrayType() == type;
}

Napi::Object toObject(Napi::Value value, const char* name) {
  expect(value.IsObject(), value, name, "an object");
  return value.As<Napi::Object>();
}

std::vector<uint64_t> toWholes(Napi::Value value, const std::string& name) {
  expect(isTyped(value, napi_float64_array), value, name.c_str(), "a Float64Array");
  const auto list = value.As<Napi::Float64Array>();
  const std::span numbers(list.Data(), list.ElementLength());
  expect(std::ranges::all_of(numbers, isWhole), value, ("each of " + name).c_str(),
         "a whole number");
  return {numbers.begin(), numbers.end()};
}

}  // namespace

uint64_t toWhole(Napi::Value value, const char* name) {
  const double number = value.IsNumber() ? value.As<Napi::Number>().DoubleValue() : -1;
  expect(isWhole(number), value, name, "a whole number");
  return static_cast<uint64_t>(number);
}

std::span<const uint8_t> toBytes(Napi::Value value, const char* name) {
  expect(isTyped(value, napi_uint8_array), value, name, "a Uint8Array");
  const auto bytes = value.As<Napi::Uint8Array>();
  return {bytes.Data(), bytes.ElementLength()};
}

Napi::Array toArray(Napi::Value value, const char* name) {
  expect(value.IsArray(), value, name, "an array");
  return value.As<Napi::Array>();
}

cpu::Gather toGather(Napi::Value value) {
  const Napi::Object object = toObject(value, "a gather");
  return {reinterpret_cast<uint8_t*>(toWhole(object.Get("target"), "target")),
          reinterpret_cast<const uint8_t*>(toWhole(object.Get("table"), "table")),
          toWhole(object.Get("rowBytes"), "rowBytes"), toWholes(object.Get("rows"), "rows"),
          toWholes(object.Get("cold"), "cold")};
}

std::vector<cpu::FileRead> toFileReads(Napi::Value value) {
  const std::vector<uint64_t> fields = toWholes(value, "reads");
  std::vector<cpu::FileRead> reads;
  for (size_t at = 0; at + 3 <= fields.size(); at += 3) {
    reads.push_back({reinterpret_cast<uint8_t*>(fields[at]),
                     reinterpret_cast<const uint8_t*>(fields[at + 1]), fields[at + 2]});
  }
  return reads;
}

Napi::Value wrapProgram(Napi::Value operations) {
  const Napi::Array list = toArray(operations, "a program");
  auto program = std::make_shared<std::vector<cpu::Operation>>();
  for (uint32_t i = 0; i < list.Length(); ++i) {
    const Napi::Object operation = toObject(list.Get(i), "an operation");
    const std::string name = operation.Get("name").ToString();
    program->push_back(cpu::parseOperation(name, toBytes(operation.Get("args"), "args")));
  }
  const size_t bytes = program->size() * sizeof(cpu::Operation);
  const auto handle = Napi::External<Program>::New(
      list.Env(), new Program(std::move(program)), [bytes](Napi::Env env, Program* owned) {
        delete owned;
        Napi::MemoryManagement::AdjustExternalMemory(env, -static_cast<int64_t>(bytes));
      });
  Napi::MemoryManagement::AdjustExternalMemory(list.Env(), bytes);
  handle.TypeTag(&kProgramTag);
  return handle;
}

Program toProgram(Napi::Value handle) {
  const bool ours =
      handle.IsExternal() && handle.As<Napi::External<Program>>().CheckTypeTag(&kProgramTag);
  expect(ours, handle, "a program", "the result of compile");
  return *handle.As<Napi::External<Program>>().Data();
}

}  // namespace moraine::addon
