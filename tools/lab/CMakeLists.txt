# The kernel lab's commands, which are part of the program and not of the library.
add_subdirectory(harness)
foreach(part IN ITEMS cuda ops tune predict)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${part}/CMakeLists.txt)
    add_subdirectory(${part})
  endif()
endforeach()
