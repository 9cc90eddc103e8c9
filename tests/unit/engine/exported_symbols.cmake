# cmake -DNM=... -DLIBRARY=... -DHEADER=... -P: the shared library exports the header's functions, and no more.
execute_process(COMMAND ${NM} -D --defined-only ${LIBRARY} OUTPUT_VARIABLE table COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " [B-Za-z] [^@\n]+" exported "${table}")
list(TRANSFORM exported REPLACE "^ . " "")

file(READ ${HEADER} header)
string(REGEX MATCHALL "\nMINF_API [^(]+" declared "${header}")
list(TRANSFORM declared REPLACE ".*[ *]" "")

list(SORT exported)
list(SORT declared)
if(NOT declared OR NOT exported STREQUAL declared)
  message(FATAL_ERROR "declared: ${declared}\nexported: ${exported}")
endif()
