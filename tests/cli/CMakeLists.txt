set(cli ${PROJECT_SOURCE_DIR}/tools/cli)
add_executable(report_driver report_driver.c ${cli}/fields.c ${cli}/terminal.c ${cli}/text.c)
target_link_libraries(report_driver PRIVATE minf_pages minf::utf8proc m)
