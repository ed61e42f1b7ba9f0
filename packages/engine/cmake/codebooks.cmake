# Turns the codebooks of @moraine/gguf into generated/codebooks.h, for both compilers.

set(codebooks_json ${CMAKE_CURRENT_SOURCE_DIR}/../gguf/src/formats/codebooks.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${codebooks_json})
file(READ ${codebooks_json} codebooks)

# Appends a table whose entries are little-endian integers of 32 or 64 bits.
function(add_codebook name key bits)
  string(JSON hex GET "${codebooks}" ${key})
  set(entry "(..)(..)(..)(..)")
  set(literal "\\4\\3\\2\\1")
  if(bits EQUAL 64)
    string(APPEND entry ${entry})
    string(PREPEND literal "\\8\\7\\6\\5")
  endif()
  string(REGEX REPLACE ${entry} "0x${literal},\n" entries ${hex})
  set(tables "${tables}CODEBOOK uint${bits}_t ${name}[] = {\n${entries}};\n" PARENT_SCOPE)
endfunction()

set(tables "")
add_codebook(kIq1Grid iq1s_grid 64)
add_codebook(kIq2XxsGrid iq2xxs_grid 64)
add_codebook(kIq2XsGrid iq2xs_grid 64)
add_codebook(kIq2SGrid iq2s_grid 64)
add_codebook(kIq3XxsGrid iq3xxs_grid 32)
add_codebook(kIq3SGrid iq3s_grid 32)

set(generated ${CMAKE_BINARY_DIR}/generated)
file(CONFIGURE OUTPUT ${generated}/codebooks.h CONTENT "// Made by cmake/codebooks.cmake.\n${tables}")
