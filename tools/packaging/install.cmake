# What `cmake --install` gives. Nothing installed names the prefix, so it can be moved afterwards.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS mini_infer mini_infer_static EXPORT mini_infer INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES engine/include/mini_infer.h TYPE INCLUDE)
if(MINF_PROGRAM)
  install(TARGETS mini-infer)
endif()

set(documents ${CMAKE_INSTALL_DATAROOTDIR}/doc/mini-infer)
install(FILES LICENSE DESTINATION ${documents} RENAME copyright)
install(FILES README.md DESTINATION ${documents})
install(DIRECTORY docs DESTINATION ${documents} PATTERN __pycache__ EXCLUDE)
install(FILES tools/server/nginx.conf DESTINATION ${documents}/deploy)
minf_install_notices(DESTINATION ${documents})

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/mini_infer)
install(EXPORT mini_infer NAMESPACE mini_infer:: DESTINATION ${package_folder} FILE mini_inferConfig.cmake)
write_basic_package_version_file(mini_inferConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/mini_inferConfigVersion.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
get_target_property(private_libraries mini_infer_static INTERFACE_LINK_LIBRARIES)
list(TRANSFORM private_libraries REPLACE "^([^/]+)$" "-l\\1")
list(JOIN private_libraries " " private_libraries)
configure_file(tools/packaging/mini_infer.pc.in mini_infer.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/mini_infer.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
