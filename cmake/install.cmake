# The installed package and its archive. They hold only text, so they suit any compiler and may be moved.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(data_dir "${CMAKE_INSTALL_DATADIR}/cube")
set(package_dir "${CMAKE_INSTALL_DATADIR}/cmake/cube")

configure_package_config_file(cmake/cube-config.cmake.in package/cube-config.cmake
                              INSTALL_DESTINATION "${package_dir}" PATH_VARS CMAKE_INSTALL_INCLUDEDIR data_dir)
write_basic_package_version_file(package/cube-config-version.cmake COMPATIBILITY SameMajorVersion ARCH_INDEPENDENT)

install(DIRECTORY include/cube TYPE INCLUDE)
install(FILES src/cube.cpp DESTINATION "${data_dir}")
install(FILES LICENSE-APACHE LICENSE-MIT TYPE DOC)
install(FILES cmake/cube-targets.cmake "${PROJECT_BINARY_DIR}/package/cube-config.cmake"
              "${PROJECT_BINARY_DIR}/package/cube-config-version.cmake" DESTINATION "${package_dir}")

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME "cube-${PROJECT_VERSION}")
set(CPACK_PACKAGE_VENDOR "The cube authors")
set(CPACK_SOURCE_IGNORE_FILES "/\\\\.git/" "^${PROJECT_SOURCE_DIR}/build" "^${PROJECT_BINARY_DIR}/")
include(CPack)
