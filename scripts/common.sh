# shellcheck shell=bash
# What the scripts and .ci/run share.

root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
# shellcheck disable=SC2034 # for the scripts that read this one
build=${CUBE_BUILD_DIR:-$root/build}
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}

die() {
  echo "cube: $*" >&2
  exit 1
}

have() { command -v "$1" >/dev/null; }

is_gcc() { [[ $("${CXX:-g++}" --version 2>/dev/null) != *clang* ]]; }
# g++ is quicker if it may keep more garbage.
# shellcheck disable=SC2034
quick_gcc=--param=ggc-min-heapsize=1048576

# What samples/llm reads its files and arguments with.
# shellcheck disable=SC2034
llm_packages=(nlohmann-json3-dev libcli11-dev libpcre2-dev)

# Whether what a Debian package provides is here, from that package or from elsewhere.
is_present() {
  case $1 in
    libboost-dev) has_header boost/hana.hpp || [[ -n ${Boost_ROOT:-}${BOOST_ROOT:-} ]] ;;
    doctest-dev) has_header doctest/doctest.h ;;
    libstb-dev) has_header stb/stb_image.h ;;
    libdlpack-dev) has_header dlpack/dlpack.h ;;
    nlohmann-json3-dev) has_header nlohmann/json.hpp ;;
    libcli11-dev) has_header CLI/CLI.hpp ;;
    libpcre2-dev) has_header pcre2.h ;;
    python3-venv) python3 -c 'import ensurepip' 2>/dev/null ;;
    ninja-build) have ninja ;;
    clang) have clang++ ;;
    *) have "$1" ;;
  esac
}

has_header() { [[ -f /usr/include/$1 || -f /usr/local/include/$1 ]]; }

install_missing() {
  local package missing=() as_root=()
  for package; do
    is_present "$package" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  have apt-get || die "install these first (the names are Debian's): ${missing[*]}"
  if ((EUID != 0)); then
    have sudo || die "run this as root first: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  echo "cube: installing ${missing[*]}" >&2
  # One broken source fails the update, although the packages may come from the others.
  "${as_root[@]}" apt-get update -qq >&2 || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >&2
}

# Installs what every build needs, and the packages named.
install_tools() {
  if [[ -n ${CXX:-} ]]; then
    install_missing cmake ninja-build libboost-dev "$@"
    return
  fi
  install_missing g++ cmake ninja-build libboost-dev "$@"
  if (($(g++ -dumpversion | cut -d. -f1) < 12)); then
    install_missing g++-12
    export CXX=g++-12
  fi
}

# install_python FOLDER PACKAGE...: makes a virtual environment with these packages.
install_python() {
  install_missing python3-venv
  [[ -x $1/bin/pip ]] || python3 -m venv "$1"
  "$1/bin/pip" install --quiet --disable-pip-version-check --no-compile "${@:2}" >&2
}

# configure FOLDER [CMAKE_ARGUMENT...]: shows CMake's output only if it fails.
configure() {
  local folder=$1 shared options=()
  shift
  shared=$(dirname "$root")/shared
  [[ -f $folder/CMakeCache.txt ]] || options+=(-G Ninja)
  [[ -d $shared/acceptance ]] && options+=("-DCUBE_TEST_ACCEPTANCE_DIR=$shared/acceptance")
  if [[ -x $shared/simgpu/run ]]; then
    options+=("-DCUBE_TEST_CUDA_RUNNER=env;SIMGPU_PTXAS=${SIMGPU_PTXAS:-ptxas};$shared/simgpu/run")
  fi
  mkdir -p "$folder"
  cmake -S "$root" -B "$folder" "${options[@]}" "$@" >"$folder/configure.log" 2>&1 || {
    cat "$folder/configure.log" >&2
    die "CMake could not configure $folder"
  }
}

# run_tests FOLDER [CTEST_ARGUMENT...]: under the command $launcher, if there is one.
run_tests() {
  local folder
  folder=$(readlink -f "$1")
  shift
  rm -f "$folder/results.xml"
  ${launcher:-} ctest --test-dir "$folder" --parallel "$CMAKE_BUILD_PARALLEL_LEVEL" --output-on-failure --no-tests=error \
    --output-junit "$folder/results.xml" "$@"
}

# print_left_out FOLDER: what the build lacks, and the tests that skipped themselves in its last run.
print_left_out() {
  sed 's/^/Left out: /' "$1/left-out.txt"
  awk '/^[0-9]+\/[0-9]+ Test: / { test = $3; name = "" }
       sub(/^TEST CASE: +/, "") { name = " (" $0 ")" }
       sub(/^.*SKIPPED: /, "") { print "SKIPPED: " test name ": " $0 }' "$1/Testing/Temporary/LastTest.log"
}

# count_results FOLDER...: prints how many tests of their last runs passed, and how many failed or could not start.
count_results() {
  { cat "${@/%//results.xml}" 2>/dev/null || true; } |
    awk '/<testcase / { if (/status="run"/) ++passed; else ++failed } END { print passed + 0, failed + 0 }'
}
