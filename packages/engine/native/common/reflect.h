// REFLECT(Struct, fields...) tells TypeScript where a struct's fields lie, so that the layout is
// written once. It does nothing except in the one file that defines MORAINE_REFLECT, where a list
// that misses a field does not compile.
#pragma once

#ifndef MORAINE_REFLECT

#define REFLECT(...) static_assert(true)

#else

#include <cstddef>
#include <map>
#include <string>
#include <type_traits>
#include <vector>

namespace moraine {

struct FieldLayout {
  std::string name;
  std::string type;  // "pointer", "float", "int32", "int64", or the name of a struct
  size_t offset;
  size_t bytes;   // of one element
  size_t length;  // of an array, else 0
};

struct StructLayout {
  size_t bytes;
  std::vector<FieldLayout> fields;
};

inline std::map<std::string, StructLayout> layouts;

template <class T>
inline constexpr const char* kTypeName = std::is_pointer_v<T>          ? "pointer"
                                         : std::is_floating_point_v<T> ? "float"
                                         : sizeof(T) == 8              ? "int64"
                                                                       : "int32";

template <class Field>
FieldLayout describeField(const char* name, size_t offset) {
  using Element = std::remove_extent_t<Field>;
  return {name, kTypeName<Element>, offset, sizeof(Element), std::extent_v<Field>};
}

}  // namespace moraine

// Each rescan lets the macro below take one more field; these give it 64.
#define MORAINE_RESCAN(...) MORAINE_RESCAN16(MORAINE_RESCAN16(MORAINE_RESCAN16(__VA_ARGS__)))
#define MORAINE_RESCAN16(...) MORAINE_RESCAN4(MORAINE_RESCAN4(MORAINE_RESCAN4(__VA_ARGS__)))
#define MORAINE_RESCAN4(...) MORAINE_RESCAN1(MORAINE_RESCAN1(MORAINE_RESCAN1(__VA_ARGS__)))
#define MORAINE_RESCAN1(...) __VA_ARGS__
#define MORAINE_CALL ()
#define MORAINE_MORE_FIELDS() MORAINE_FIELDS
#define MORAINE_FIELDS(Struct, field, ...)                                 \
  describeField<decltype(Struct::field)>(#field, offsetof(Struct, field)), \
      __VA_OPT__(MORAINE_MORE_FIELDS MORAINE_CALL(Struct, __VA_ARGS__))

#define REFLECT(Struct, ...)                                                               \
  inline void listsEveryField(Struct& all) { [[maybe_unused]] auto& [__VA_ARGS__] = all; } \
  template <>                                                                              \
  inline constexpr const char* kTypeName<Struct> = #Struct;                                \
  static const StructLayout& k##Struct##Layout = layouts[#Struct] = StructLayout {         \
    sizeof(Struct), { MORAINE_RESCAN(MORAINE_FIELDS(Struct, __VA_ARGS__)) }                \
  }

#endif
