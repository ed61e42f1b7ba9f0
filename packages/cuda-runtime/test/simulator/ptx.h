// Reads PTX: a module's variables at once, and a kernel when it is first asked for.
#pragma once

#include <list>
#include <map>
#include <span>
#include <string>
#include <utility>

#include "program.h"

namespace moraine::simulator {

using Tokens = std::span<const std::string_view>;

struct Variable {
  std::string_view name;
  Space space = Space::kGlobal;
  size_t alignment = 1;
  size_t bytes = 0;      // none for dynamic shared memory
  uint64_t address = 0;  // only for a global one
};

using Variables = std::map<std::string_view, Variable>;

/** Reads a declaration such as `.shared .align 4 .b8 name[16]`. */
Variable declare(Tokens declaration);

/** Takes the tokens up to the next `end` off the front, and drops that. */
Tokens take_until(Tokens& tokens, std::string_view end);

/** Resolves an entry, from its name to the end of its body. */
Kernel assemble(Tokens entry, Variables variables);

class PtxModule {
 public:
  explicit PtxModule(std::string text);
  PtxModule(const PtxModule&) = delete;

  /** Null if there is none of that name. */
  const Kernel* kernel(std::string_view name);

 private:
  void define(Tokens declaration);

  const std::string text_;
  const std::vector<std::string_view> tokens_;
  Variables variables_;
  std::list<std::vector<uint8_t>> globals_;
  std::map<std::string_view, Tokens> entries_;
  std::map<std::string_view, Kernel> kernels_;
};

/** All of an image, which is PTX or a fatbin. */
std::string_view extent_of(const void* image);

/** The PTX that a card would take from it. */
std::string ptx_of(std::string_view image, int compute_capability);

}  // namespace moraine::simulator
