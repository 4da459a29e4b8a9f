# Turns the cpp blocks of the Markdown files PAGES into one program, OUTPUT. The word after `cpp` says what a block is:
#
#   (none)   statements of a host function that has a `device`
#   kernel   statements of a kernel that one unit runs, with `Array<f32> x, y` and `Var<u32> n` (see examples.hpp)
#   nvrtc    host statements that are run only where NVRTC is found
#   file     declarations, with their own includes; an `int main()` among them is run
#
# A name such as `sum.cpp` may follow. Messages and profiles then use that name, and count lines from the top of the
# block, so that the output which a page quotes does not change when the prose around it does.
#
# A comment that holds " == " and follows a statement on its line is a condition, which must hold at that point.
# A block marked `text output` must be part of what the last example printed to stdout.
cmake_minimum_required(VERSION 3.21)

set(declarations "")
set(runs "")
set(count 0)
foreach(page IN LISTS PAGES)
  file(READ "${page}" rest)
  set(line 1)
  while(rest MATCHES "(^|\n)```(cpp|text output)([^\n]*)\n")
    set(language "${CMAKE_MATCH_2}")
    string(STRIP "${CMAKE_MATCH_3}" kind)
    string(LENGTH "${CMAKE_MATCH_0}" fence_length)
    string(FIND "${rest}" "${CMAKE_MATCH_0}" begin)
    math(EXPR begin "${begin} + ${fence_length}")
    string(SUBSTRING "${rest}" 0 ${begin} before)
    string(SUBSTRING "${rest}" ${begin} -1 rest)
    string(REGEX REPLACE "[^\n]+" "" newlines "${before}")
    string(LENGTH "${newlines}" skipped)
    math(EXPR line "${line} + ${skipped}")
    math(EXPR count "${count} + 1")

    string(FIND "${rest}" "\n```" length)
    if(length EQUAL -1)
      message(FATAL_ERROR "${page}:${line}: this block is never closed")
    endif()
    string(SUBSTRING "${rest}" 0 ${length} code)
    set(place "\"${page}\", ${line}")
    if(language STREQUAL "text output")
      string(APPEND runs "docs::expect_printed(${place}, R\"output(${code})output\");\n")
      continue()
    endif()

    set(origin "${line} \"${page}\"")
    if(kind MATCHES "^([a-z]+ +)?([a-z_]+\\.cpp)$")
      set(origin "1 \"${CMAKE_MATCH_2}\"")
      string(STRIP "${CMAKE_MATCH_1}" kind)
    endif()
    string(REGEX REPLACE "; +// ([^\n]* == [^\n]*)" "; docs::expect(\\1, __LINE__);" code "${code}")
    set(code "\n#line ${origin}\n${code}\n")

    if(kind STREQUAL "")
      string(APPEND runs "docs::run(${place}, []([[maybe_unused]] Device device) {${code}});\n")
    elseif(kind STREQUAL "nvrtc")
      string(APPEND runs "docs::run_with_nvrtc(${place}, [](Device device) {${code}});\n")
    elseif(kind STREQUAL "kernel")
      string(APPEND runs "docs::run_kernel(${place}, [](DOCS_KERNEL_PARAMETERS) {${code}});\n")
    elseif(kind STREQUAL "file")
      if(code MATCHES "int main\\(\\)")
        string(REPLACE "int main()" "void program_${count}()" code "${code}")
        string(APPEND runs "docs::run(${place}, [](Device) { program_${count}(); });\n")
      endif()
      string(APPEND declarations "${code}")
    else()
      message(FATAL_ERROR "${page}:${line}: a cpp block may be marked kernel, nvrtc or file, but not ${kind}")
    endif()
  endwhile()
endforeach()

if(count EQUAL 0)
  message(FATAL_ERROR "there are no cpp blocks in ${PAGES}")
endif()
file(WRITE "${OUTPUT}" "#include \"examples.hpp\"\n${declarations}\nusing namespace cube;\n"
                       "int main() {\n${runs}return docs::finish();\n}\n")
