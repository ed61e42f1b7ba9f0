// Every operating-system call of the addon. Failures throw std::runtime_error, with the cause.
#pragma once

#include <cstddef>
#include <span>
#include <string>

namespace moraine::os {

inline constexpr size_t kHugePageBytes = size_t{2} << 20;

// Zeroed, page-aligned RAM, in huge pages where it is large enough. Its pages do not exist yet.
std::span<char> map_anonymous(size_t bytes);
std::span<char> map_file(const std::string& path);
void unmap(std::span<char> mapping);

// Makes the pages of fresh anonymous RAM exist.
void touch(std::span<char> range);
// Maps a file's pages in one call, not one fault at a time. False if the file cannot be read.
bool populate(std::span<const char> range);

// The library stays loaded until the process ends.
void* open_library(const std::string& name);
// Null if there is none.
void* find_symbol(void* library, const char* name);

}  // namespace moraine::os
