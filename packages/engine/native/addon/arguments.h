// Turns JavaScript values into native ones. A wrong value throws; nothing is kept by reference.
#pragma once

#include <napi.h>

#include <memory>

#include "../cpu/file_reads.h"
#include "../cpu/gather.h"
#include "../cpu/operation.h"

namespace moraine::addon {

using Program = std::shared_ptr<const std::vector<cpu::Operation>>;

/** An address, a size or an index. */
uint64_t toWhole(Napi::Value value, const char* name);
std::span<const uint8_t> toBytes(Napi::Value value, const char* name);
Napi::Array toArray(Napi::Value value, const char* name);
cpu::Gather toGather(Napi::Value value);
std::vector<cpu::FileRead> toFileReads(Napi::Value value);

/** The handle to a list of `{name, args}`. */
Napi::Value wrapProgram(Napi::Value operations);
Program toProgram(Napi::Value handle);

}  // namespace moraine::addon
