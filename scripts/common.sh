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
# g++ is quicker if it may keep more garbage, and if it need not emit std::move and std::forward for every type.
# shellcheck disable=SC2034
quick_gcc='--param=ggc-min-heapsize=1048576 -ffold-simple-inlines'

# What samples/llm reads its files and arguments with.
# shellcheck disable=SC2034
llm_packages=(nlohmann-json3-dev libcli11-dev libpcre2-dev)
# shellcheck disable=SC2034
test_packages=(ccache git doctest-dev libstb-dev libdlpack-dev "${llm_packages[@]}")
# shellcheck disable=SC2034
lint_packages=(clang clang-format clang-tidy shellcheck python3-dev "${test_packages[@]}")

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
    python3-dev) python3 -c 'import sysconfig; open(sysconfig.get_path("include") + "/Python.h")' 2>/dev/null ;;
    locales) [[ -f /usr/share/i18n/locales/de_DE ]] ;;
    ninja-build) have ninja ;;
    clang) have clang++ ;;
    libclang-rt-dev) compgen -G "$(clang++ -print-runtime-dir 2>/dev/null)/libclang_rt.asan*" >/dev/null ;;
    lld) have ld.lld ;;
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
  local folder=$1 options=()
  shift
  [[ -f $folder/CMakeCache.txt ]] || options+=(-G Ninja)
  mkdir -p "$folder"
  cmake -S "$root" -B "$folder" "${options[@]}" "$@" >"$folder/configure.log" 2>&1 || {
    cat "$folder/configure.log" >&2
    die "CMake could not configure $folder"
  }
}

# build_tests FOLDER [CTEST_ARGUMENT...]: builds the targets that the tests which ctest would select need.
build_tests() {
  local folder=$1 targets
  shift
  mapfile -t targets < <(ctest --test-dir "$folder" --show-only "$@" 2>/dev/null |
    awk 'FILENAME == "-" { if (/^ *Test +#[0-9]+: /) selected[$3]; next }
         $1 in selected && !seen[$2]++ { print $2 }' - "$folder/test-targets.txt")
  ((${#targets[@]} == 0)) || cmake --build "$folder" --target "${targets[@]}"
}

# run_tests FOLDER [CTEST_ARGUMENT...]: under the command $launcher, if there is one.
run_tests() {
  local folder
  folder=$(readlink -f "$1")
  shift
  rm -rf "$folder/results.xml" "$folder/cases"
  ${launcher:-} ctest --test-dir "$folder" --parallel "$CMAKE_BUILD_PARALLEL_LEVEL" --output-on-failure --no-tests=error \
    --output-junit "$folder/results.xml" "$@"
}

# cases_of FOLDER: the lines that tests/support/case_log.hpp wrote in its last run.
cases_of() { cat "$1"/cases/*.tsv 2>/dev/null || true; }

# print_cases FOLDER: how many cases ran and were skipped on each device in its last run, and why.
print_cases() { cases_of "$1" | awk -f "$root/scripts/summarize-cases.awk"; }

# check_skips FOLDER: fails if its last run, which must be of all tests, left out something that CI should have run.
check_skips() {
  local unexpected
  unexpected=$(sed 's/^/Left out unexpectedly: /' "$1/missing.txt" &&
    cases_of "$1" | awk -f "$root/scripts/unexpected-skips.awk" | sort) || return
  [[ -n $unexpected ]] || return 0
  echo "$unexpected"
  return 1
}

# count_results FOLDER...: prints how many tests of their last runs passed, and how many failed or could not start.
count_results() {
  { cat "${@/%//results.xml}" 2>/dev/null || true; } |
    awk '/<testcase / { if (/status="run"/) ++passed; else ++failed } END { print passed + 0, failed + 0 }'
}
