# The tests that try every input. They skip themselves unless CUBE_TEST_EXHAUSTIVE is set.
#
# Their 2^32 rounds need optimized code in every build, which rules out the precompiled header.
add_executable(test_exhaustive exhaustive/small_floats.cpp)
target_link_libraries(test_exhaustive PRIVATE test_support)
target_compile_options(test_exhaustive PRIVATE -O2)
cube_add_device_tests(exhaustive test_exhaustive)
