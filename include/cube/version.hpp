// The version of cube. CMake and the Conan recipe read the three numbers from this file.
#pragma once

#define CUBE_VERSION_MAJOR 0
#define CUBE_VERSION_MINOR 1
#define CUBE_VERSION_PATCH 0

// One number for comparisons in `#if`: version 1.2.3 is 10203.
#define CUBE_VERSION (CUBE_VERSION_MAJOR * 10000 + CUBE_VERSION_MINOR * 100 + CUBE_VERSION_PATCH)

// A string literal such as "1.2.3". The second helper lets the three macros expand before they are quoted.
#define CUBE_VERSION_STRING CUBE_DETAIL_VERSION_STRING(CUBE_VERSION_MAJOR, CUBE_VERSION_MINOR, CUBE_VERSION_PATCH)
#define CUBE_DETAIL_VERSION_STRING(x, y, z) CUBE_DETAIL_QUOTE_VERSION(x, y, z)
#define CUBE_DETAIL_QUOTE_VERSION(x, y, z) #x "." #y "." #z
