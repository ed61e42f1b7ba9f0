// The process's mapped files. A mapping gives a file's bytes their addresses, but copies from it
// are reads of the file: they are faster than page faults, can bypass the page cache, and can fail
// with a message.
#pragma once

#include <cstddef>
#include <span>
#include <string>

namespace moraine::files {

std::span<char> map(const std::string& path, bool direct);
void unmap(const char* start);

// Throws if the file has changed since it was mapped, or has lost a page that somebody touched.
void check(const char* start);

// Like memcpy, for a source in RAM or in a mapped file. Throws what `check` would, or the read's
// own failure.
void copy(char* target, const char* source, size_t bytes);

// `copy` for a reader that a GPU waits for, which may be another addon's code. It returns null, or
// a message that lasts until the thread's next call.
const char* copy_urgently(void* target, const void* source, size_t bytes) noexcept;

// Waits until no urgent copy is running, so that the disk serves those first.
void yield_to_urgent_copies();

}  // namespace moraine::files
