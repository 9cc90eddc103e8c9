# mini_infer_static: one archive of one object, in which only the public functions are global. The library's
# parts, and the archives of its dependencies, are linked into that object. So a user links nothing else of ours,
# and may have an `allocate`, a json-c or a CUDA runtime of their own.

# Adds what `item` stands for, and all that it links, to `archives` or to `shared`.
function(minf_collect item)
  if(item IN_LIST seen)
    return()
  endif()
  list(APPEND seen ${item})
  if(item MATCHES "\\.a$")
    list(APPEND archives ${item})
  elseif(item MATCHES "\\.so$")
    list(APPEND shared ${item})
  elseif(item STREQUAL "CUDA::cudart_static")
    list(APPEND archives ${CUDAToolkit_LIBRARY_DIR}/libcudart_static.a)
    list(APPEND shared rt stdc++)
  elseif(TARGET ${item})
    get_target_property(type ${item} TYPE)
    get_target_property(links ${item} INTERFACE_LINK_LIBRARIES)
    if(type STREQUAL "STATIC_LIBRARY")
      list(APPEND archives $<TARGET_FILE:${item}>)
    endif()
    list(TRANSFORM links REPLACE "^\\$<LINK_ONLY:(.*)>$" "\\1")
    foreach(link IN LISTS links)
      minf_collect(${link})
    endforeach()
  endif()
  foreach(result seen archives shared)
    set(${result} ${${result}} PARENT_SCOPE)
  endforeach()
endfunction()

set(seen "")
set(archives "")
set(shared pthread m ${CMAKE_DL_LIBS})
minf_collect(minf_engine)

# Section groups are dissolved, or the user's linker would discard ours in favour of theirs of the same name.
# The static variables of C++ inline functions are "unique" symbols, which turn local only once they are weak.
set(object ${CMAKE_CURRENT_BINARY_DIR}/mini_infer.o)
add_custom_command(OUTPUT ${object} DEPENDS ${archives} VERBATIM
  COMMAND ${CMAKE_LINKER} -r --force-group-allocation -o ${object} --whole-archive $<TARGET_FILE:minf_engine>
          --no-whole-archive --start-group ${archives} --end-group
  COMMAND ${CMAKE_OBJCOPY} --wildcard --weaken-symbol=_ZZ* --weaken-symbol=_ZGVZ* ${object}
  COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=minf_* ${object})

add_library(mini_infer_static STATIC ${object})
add_library(mini_infer::static ALIAS mini_infer_static)
target_include_directories(mini_infer_static INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/engine/include>)
target_link_libraries(mini_infer_static INTERFACE ${shared})
set_target_properties(mini_infer_static PROPERTIES
  LINKER_LANGUAGE C OUTPUT_NAME mini_infer EXPORT_NAME static ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
