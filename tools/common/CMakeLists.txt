# What every command stands on. It knows none of them.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(minf_common STATIC ${sources})
target_link_libraries(minf_common PUBLIC minf_engine minf_base minf::json_c PRIVATE minf::utf8proc)

# Compiles a text file into TARGET as the string NAME, so that the program needs no file beside it.
function(minf_embed target file name)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} bytes HEX)
  string(REGEX REPLACE ".." "'\\\\x\\0'," bytes ${bytes})
  file(CONFIGURE OUTPUT ${name}.c CONTENT "const char ${name}[] = {${bytes}0};\n")
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${name}.c)
endfunction()
