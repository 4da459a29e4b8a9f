"""A substitute for Conan Center's Boost, so that the test downloads nothing. It links to the folder $BOOST_HEADERS."""

import os
from pathlib import Path

from conan import ConanFile


class Boost(ConanFile):  # type: ignore[misc]  # Conan has no type annotations
    name = "boost"
    version = "1.74.0"
    package_type = "header-library"

    def package(self) -> None:
        include = Path(self.package_folder, "include")
        include.mkdir()
        (include / "boost").symlink_to(os.environ["BOOST_HEADERS"])

    def package_info(self) -> None:
        self.cpp_info.components["headers"].libdirs = []
