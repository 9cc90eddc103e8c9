# Finds the libraries that the build needs, and names all that are missing at once.

# Finds ${prefix}_INCLUDE_DIR and ${prefix}_LIBRARY. The first installation that has both wins, since one version's
# headers do not describe another's code. Some systems keep the two apart, and there the first of each does.
function(minf_find_pair prefix header library)
  set(names NAMES lib${library}.a ${library} NAMES_PER_DIR)
  while(NOT ${prefix}_INCLUDE_DIR AND NOT ${prefix}_LIBRARY)
    unset(headers)
    find_path(headers ${header} NO_CACHE)
    string(REGEX REPLACE "/$" "" headers ${headers})
    if(NOT headers OR headers IN_LIST CMAKE_IGNORE_PATH)
      break()
    endif()
    cmake_path(GET headers PARENT_PATH root)
    find_library(${prefix}_LIBRARY ${names} PATHS ${root} PATH_SUFFIXES lib/${CMAKE_LIBRARY_ARCHITECTURE} lib64 lib
                 NO_DEFAULT_PATH)
    if(${prefix}_LIBRARY)
      set(${prefix}_INCLUDE_DIR ${headers} CACHE PATH "The folder of ${header}" FORCE)
    endif()
    list(APPEND CMAKE_IGNORE_PATH ${headers})
  endwhile()
endfunction()

# minf_dependency(NAME HEADER LIBRARY DEBIAN_PACKAGE) defines the target minf::NAME. An archive is preferred, so
# that what is built runs without the package. With an empty LIBRARY only the headers are needed.
function(minf_dependency name header library package)
  string(TOUPPER MINF_${name} prefix)
  if(library)
    minf_find_pair(${prefix} ${header} ${library})
    find_library(${prefix}_LIBRARY NAMES lib${library}.a ${library} NAMES_PER_DIR)
  endif()
  find_path(${prefix}_INCLUDE_DIR ${header})
  # Once installed, the program must still load that shared library, and not the system's.
  get_filename_component(folder "${${prefix}_LIBRARY}" DIRECTORY)
  if(${prefix}_LIBRARY MATCHES "\\.so$" AND NOT folder IN_LIST CMAKE_C_IMPLICIT_LINK_DIRECTORIES)
    set(CMAKE_INSTALL_RPATH ${CMAKE_INSTALL_RPATH} ${folder} PARENT_SCOPE)
  endif()
  if(NOT ${prefix}_INCLUDE_DIR OR (library AND NOT ${prefix}_LIBRARY))
    set(missing ${missing} ${package} PARENT_SCOPE)
  endif()
  add_library(minf::${name} INTERFACE IMPORTED)
  target_include_directories(minf::${name} INTERFACE ${${prefix}_INCLUDE_DIR})
  target_link_libraries(minf::${name} INTERFACE ${${prefix}_LIBRARY})
endfunction()

find_package(Threads REQUIRED)
set(missing "")
minf_dependency(json_c json-c/json.h json-c libjson-c-dev)
minf_dependency(pcre2 pcre2.h pcre2-8 libpcre2-dev)
minf_dependency(utf8proc utf8proc.h utf8proc libutf8proc-dev)
minf_dependency(curl curl/curl.h "" libcurl4-openssl-dev)
minf_dependency(md sha2.h md libmd-dev)
if(MINF_PROGRAM)
  minf_dependency(event event2/event.h event libevent-dev)
  minf_dependency(edit histedit.h edit libedit-dev)
  # An archive does not bring along what it needs, which differs from one system to the next. The C library comes
  # first, or libbsd would replace some of its functions.
  foreach(name tinfo bsd)
    find_library(MINF_EDIT_NEEDS_${name} NAMES lib${name}.a ${name})
    if(MINF_EDIT_LIBRARY MATCHES "\\.a$" AND MINF_EDIT_NEEDS_${name})
      target_link_libraries(minf::edit INTERFACE c ${MINF_EDIT_NEEDS_${name}})
    endif()
  endforeach()
endif()
if(missing)
  list(JOIN missing " " missing)
  message(FATAL_ERROR "mini-infer needs libraries that are not installed. On Debian or Ubuntu:\n"
                      "  sudo apt-get install ${missing}\n"
                      "docs/install.md names the packages of other systems.")
endif()

# The binaries hold these libraries' code, so their notices go along where the system keeps them. The arguments
# are those of install(FILES).
function(minf_install_notices)
  foreach(package libjson-c-dev libpcre2-dev libutf8proc-dev libmd-dev libevent-dev
                  libedit-dev libbsd-dev libncurses-dev)
    install(FILES /usr/share/doc/${package}/copyright RENAME copyright.${package} OPTIONAL ${ARGN})
  endforeach()
endfunction()
