file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_executable(mini-infer ${sources})
target_link_libraries(mini-infer PRIVATE minf_report minf_common minf::edit minf::utf8proc)
set_source_files_properties(main.c PROPERTIES COMPILE_DEFINITIONS MINF_LAB=$<BOOL:${MINF_LAB}>)
