# cmake -DBUILD=... -DCC=... -DSANITIZE=... -DLIBDIR=... -P, in the repository's root: the example in docs/api.md
# builds against an installed copy, and writes what the installed program does.
set(prefix ${BUILD}/installed)
file(REMOVE_RECURSE ${prefix})
execute_process(COMMAND ${CMAKE_COMMAND} --install ${BUILD} --prefix ${prefix} COMMAND_ERROR_IS_FATAL ANY)

file(READ docs/api.md manual)
string(REGEX MATCH "#include <mini_infer.h>[^`]*" example "${manual}")
file(WRITE ${prefix}/example.c "${example}")
if(SANITIZE)
  set(sanitize -fsanitize=${SANITIZE})
endif()
execute_process(
  COMMAND ${CC} -std=c11 -Wall -Wextra -Wpedantic -Werror ${sanitize} example.c -Iinclude -L${LIBDIR}
          -Wl,-rpath,${prefix}/${LIBDIR} -lmini_infer -o example
  WORKING_DIRECTORY ${prefix} COMMAND_ERROR_IS_FATAL ANY)

execute_process(COMMAND ${prefix}/example OUTPUT_VARIABLE text COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND ${prefix}/bin/mini-infer run models/tiny -p "It is a truth" -n 20
                OUTPUT_VARIABLE expected COMMAND_ERROR_IS_FATAL ANY)
if(text STREQUAL "" OR NOT text STREQUAL expected)
  message(FATAL_ERROR "the example wrote: ${text}\nthe program wrote: ${expected}")
endif()
