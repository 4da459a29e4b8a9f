# The installed package, its archive and its .deb. They hold only text, so they suit any compiler and may be moved.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(data_dir "${CMAKE_INSTALL_DATADIR}/cube")
set(package_dir "${CMAKE_INSTALL_DATADIR}/cmake/cube")

configure_package_config_file(cmake/cube-config.cmake.in package/cube-config.cmake
                              INSTALL_DESTINATION "${package_dir}" PATH_VARS CMAKE_INSTALL_INCLUDEDIR data_dir)
write_basic_package_version_file(package/cube-config-version.cmake COMPATIBILITY SameMajorVersion ARCH_INDEPENDENT)

# cube.pc finds the prefix from its own place. An absolute CMAKE_INSTALL_ folder replaces the prefix in APPEND.
set(pc_dir "${CMAKE_INSTALL_DATADIR}/pkgconfig")
cmake_path(RELATIVE_PATH CMAKE_INSTALL_PREFIX BASE_DIRECTORY "${CMAKE_INSTALL_FULL_DATADIR}/pkgconfig"
           OUTPUT_VARIABLE pc_prefix)
cmake_path(APPEND pc_includedir "\${prefix}" "${CMAKE_INSTALL_INCLUDEDIR}")
cmake_path(APPEND pc_source "\${prefix}" "${data_dir}" cube.cpp)
configure_file(cmake/cube.pc.in package/cube.pc @ONLY)

install(DIRECTORY include/cube TYPE INCLUDE)
install(FILES src/cube.cpp DESTINATION "${data_dir}")
install(FILES "${PROJECT_BINARY_DIR}/package/cube.pc" DESTINATION "${pc_dir}")
install(FILES LICENSE-APACHE LICENSE-MIT TYPE DOC)
install(FILES cmake/cube-targets.cmake "${PROJECT_BINARY_DIR}/package/cube-config.cmake"
              "${PROJECT_BINARY_DIR}/package/cube-config-version.cmake" DESTINATION "${package_dir}")

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME "cube-${PROJECT_VERSION}")
set(CPACK_PACKAGE_VENDOR "The cube authors")
set(CPACK_SOURCE_IGNORE_FILES "/\\\\.git/" "^${PROJECT_SOURCE_DIR}/build" "^${PROJECT_BINARY_DIR}/")

# For `cpack -G DEB`.
set(CPACK_DEBIAN_PACKAGE_NAME libcube-dev)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_ARCHITECTURE all)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_PACKAGE_MAINTAINER "${CPACK_PACKAGE_VENDOR}")
set(CPACK_DEBIAN_PACKAGE_DEPENDS libboost-dev)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "g++ (>= 4:12) | clang (>= 1:14)")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS libdlpack-dev)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "A header-only C++20 library. The same program runs each kernel on a GPU, on the
CPU's SIMD units, or in an interpreter that finds data races.")
include(CPack)
