# Builds against an installed mini-infer, or fetches one given -DMINI_INFER_GIT=URL -DMINI_INFER_TAG=COMMIT.
cmake_minimum_required(VERSION 3.22)
project(generate LANGUAGES C)

if(MINI_INFER_GIT)
  include(FetchContent)
  FetchContent_Declare(mini_infer GIT_REPOSITORY ${MINI_INFER_GIT} GIT_TAG ${MINI_INFER_TAG})
  FetchContent_MakeAvailable(mini_infer)
else()
  find_package(mini_infer 0.1 REQUIRED)
endif()

add_executable(generate generate.c)
target_link_libraries(generate PRIVATE mini_infer::mini_infer)

add_executable(generate_static generate.c)
target_link_libraries(generate_static PRIVATE mini_infer::static)
