"""The Conan 2 recipe. It packs the checkout in which it lies."""

import re
from pathlib import Path
from typing import Any

from conan import ConanFile
from conan.errors import ConanInvalidConfiguration
from conan.tools.build import check_min_cppstd
from conan.tools.cmake import CMake, cmake_layout
from conan.tools.files import copy


class Cube(ConanFile):  # type: ignore[misc]  # Conan has no type annotations
    name = "cube"
    description = "GPU kernels as C++ lambdas"
    license = "MIT OR Apache-2.0"
    topics = ("gpu", "cuda", "vulkan", "simd", "header-only")
    package_type = "header-library"
    settings: Any = ("os", "arch", "compiler", "build_type")  # Conan replaces the names by an object
    generators = "CMakeToolchain"

    @property
    def _checkout(self) -> Path:
        return Path(self.recipe_folder).parent

    def set_version(self) -> None:
        header = (self._checkout / "include/cube/version.hpp").read_text()
        self.version = ".".join(re.findall(r"#define CUBE_VERSION_(?:MAJOR|MINOR|PATCH) (\d+)", header))

    def export_sources(self) -> None:
        for pattern in ("CMakeLists.txt", "LICENSE-*", "cmake/*", "include/*", "src/*"):
            copy(self, pattern, self._checkout, self.export_sources_folder, excludes="build*")

    def requirements(self) -> None:
        self.requires("boost/[>=1.74.0 <2]", libs=False, transitive_libs=False)

    def validate(self) -> None:
        if self.settings.os != "Linux":
            raise ConanInvalidConfiguration("cube needs Linux.")
        check_min_cppstd(self, 20)

    def package_id(self) -> None:
        self.info.clear()

    def layout(self) -> None:
        cmake_layout(self)

    def build(self) -> None:
        CMake(self).configure({"CUBE_INSTALL_ONLY": "ON", "CMAKE_INSTALL_DOCDIR": "licenses"})

    def package(self) -> None:
        CMake(self).install()

    def package_info(self) -> None:
        # find_package must read cube's own file, which also defines cube::compiled and looks for the CUDA toolkit.
        self.cpp_info.set_property("cmake_find_mode", "none")
        self.cpp_info.builddirs = ["share/cmake/cube"]
        # For the other build systems.
        self.cpp_info.requires = ["boost::headers"]
        self.cpp_info.system_libs = ["dl", "pthread"]
        self.cpp_info.bindirs = []
        self.cpp_info.libdirs = []
