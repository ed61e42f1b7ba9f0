#include "ptx.h"

#include <algorithm>
#include <cctype>

#include "address_space.h"

namespace moraine::simulator {

namespace {

bool is_in_word(char c) {
  return std::isalnum(c) || std::string_view("_$%.:-").find(c) != std::string_view::npos;
}

/** Words and single signs, without comments. */
std::vector<std::string_view> tokenize(std::string_view text) {
  std::vector<std::string_view> tokens;
  while (!text.empty()) {
    size_t length = std::max<size_t>(1, std::ranges::find_if_not(text, is_in_word) - text.begin());
    if (text.starts_with("//")) {
      length = std::min(text.find('\n'), text.size());
    } else if (!std::isspace(text[0])) {
      tokens.push_back(text.substr(0, length));
    }
    text.remove_prefix(length);
  }
  return tokens;
}

size_t count_of(std::string_view digits) { return std::stoul(std::string(digits)); }

/** Takes an entry off the front, up to the brace that closes its body. */
Tokens take_entry(Tokens& tokens) {
  size_t end = 0;
  for (int depth = 0; end < tokens.size(); ++end) {
    if (tokens[end] == "{") ++depth;
    if (tokens[end] == "}" && --depth == 0) break;
  }
  if (end == tokens.size()) throw Fault("an entry does not end");
  return std::exchange(tokens, tokens.subspan(end + 1)).first(end);
}

}  // namespace

Tokens take_until(Tokens& tokens, std::string_view end) {
  const size_t count = std::ranges::find(tokens, end) - tokens.begin();
  return std::exchange(tokens, tokens.subspan(std::min(count + 1, tokens.size()))).first(count);
}

Variable declare(Tokens words) {
  Variable variable;
  size_t i = 0;
  for (; words[i].starts_with('.'); ++i) {
    if (words[i] == ".shared") variable.space = Space::kShared;
    if (words[i] == ".local") variable.space = Space::kLocal;
    if (words[i] == ".param") variable.space = Space::kParam;
    if (std::isdigit(words[i].back())) variable.bytes = count_of(words[i].substr(2)) / 8;
    if (words[i] == ".align") variable.alignment = count_of(words[++i]);
  }
  variable.name = words[i];
  variable.alignment = std::max(variable.alignment, variable.bytes);
  if (i + 2 < words.size()) variable.bytes *= words[i + 2] == "]" ? 0 : count_of(words[i + 2]);
  return variable;
}

PtxModule::PtxModule(std::string text) : text_(std::move(text)), tokens_(tokenize(text_)) {
  Tokens rest = tokens_;
  if (rest.empty() || rest[0] != ".version") throw Fault("this is not PTX");
  take_until(rest, ".address_size");
  for (take_until(rest, "64"); !rest.empty();) {
    if (rest.size() > 2 && rest[1] == ".entry") {
      const Tokens entry = take_entry(rest).subspan(2);
      entries_[entry[0]] = entry;
    } else {
      define(take_until(rest, ";"));
    }
  }
}

/** Global variables are arrays of bytes, as nvcc writes them. */
void PtxModule::define(Tokens declaration) {
  Variable variable = declare(take_until(declaration, "="));
  if (variable.space == Space::kGlobal) {
    uint8_t* bytes = globals_.emplace_back(variable.bytes).data();
    variable.address = device_address(bytes);
    reachable.add({variable.address, variable.bytes});
    for (const std::string_view token : declaration) {
      if (std::isdigit(token[0])) *bytes++ = count_of(token);
    }
  }
  variables_[variable.name] = variable;
}

const Kernel* PtxModule::kernel(std::string_view name) {
  const auto entry = entries_.find(name);
  if (entry == entries_.end()) return nullptr;
  if (!kernels_.contains(name)) kernels_[entry->first] = assemble(entry->second, variables_);
  return &kernels_[entry->first];
}

}  // namespace moraine::simulator
