set(common ${PROJECT_SOURCE_DIR}/tools/common)
add_executable(report_driver report_driver.c ${common}/fields.c ${common}/terminal.c ${common}/text.c)
target_link_libraries(report_driver PRIVATE minf_pages minf::utf8proc m)
