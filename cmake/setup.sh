# shellcheck shell=bash
# What examples/run, tests/run and .ci/run share: finding packages, installing them, and building.
# Source it. Nothing here changes directory, reads standard input or writes standard output.

root=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd -P)
build=${LOCKSTEP_BUILD_DIR:-$root/build}

program_packages=(g++ cmake ninja-build libeigen3-dev nlohmann-json3-dev libpcre2-dev libcli11-dev
  libxxhash-dev libtomlplusplus-dev libutf8proc-dev libcsv-dev zlib1g-dev libcurl4-openssl-dev
  libssl-dev)
# shellcheck disable=SC2034  # The scripts that source this one use it.
test_packages=(catch2 python3 universal-ctags)
# Without one of these, some tests and examples are left out.
optional_packages=(git libopenmpi-dev openmpi-bin dataset-fashion-mnist)
# Settings that `configure` gives CMake, as NAME:TYPE=VALUE.
cache_entries=()

say() {
  echo "lockstep: $*" >&2
}

has_command() {
  command -v "$1" >/dev/null
}

# Whether a path exists under one of the prefixes that CMake searches.
has_file() {
  local prefix prefixes
  IFS=: read -ra prefixes <<<"${CMAKE_PREFIX_PATH:-}:/usr/local:/usr"
  for prefix in "${prefixes[@]}"; do
    [[ -n $prefix && -e $prefix/$1 ]] && return 0
  done
  return 1
}

# Whether what a Debian package provides is here, however it was installed.
has_package() {
  case $1 in
    g++) has_command "${CXX:-c++}" ;;
    cmake | git | python3) has_command "$1" ;;
    clang-19) has_command clang++-19 ;;
    universal-ctags) has_command ctags-universal ;;
    ninja-build) has_command ninja ;;
    libeigen3-dev) has_file include/eigen3/Eigen/Core ;;
    nlohmann-json3-dev) has_file include/nlohmann/json.hpp ;;
    libpcre2-dev) has_file include/pcre2.h ;;
    libcli11-dev) has_file include/CLI/CLI.hpp ;;
    libxxhash-dev) has_file include/xxhash.h ;;
    libtomlplusplus-dev) has_file include/toml++/toml.h ;;
    libutf8proc-dev) has_file include/utf8proc.h ;;
    libcsv-dev) has_file include/csv.h ;;
    libcurl4-openssl-dev) has_file include/curl/curl.h ||
      compgen -G '/usr/include/*/curl/curl.h' >/dev/null ;;
    libssl-dev) has_file include/openssl/evp.h ;;
    catch2) has_file include/catch2 ;;
    zlib1g-dev) has_file include/zlib.h ;;
    dataset-fashion-mnist) has_file share/datasets/fashion-mnist ;;
    openmpi-bin) has_command mpiexec ;;
    # Debian's mpicxx comes with openmpi-bin, before the header that it needs.
    libopenmpi-dev) has_command mpicxx && { [[ $(command -v mpicxx) != /usr/bin/* ]] ||
      compgen -G '/usr/include/*/mpi/mpi.h' >/dev/null || has_file include/mpi.h; } ;;
    *) [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]] ;;
  esac
}

# Installs those of the packages that are missing. Fails, saying what to install, if it cannot.
install_packages() {
  local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq
    -o DPkg::Lock::Timeout=600 -o Acquire::Retries=3 -o Dpkg::Use-Pty=0)
  for package in "$@"; do
    has_package "$package" || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  if has_command apt-get && has_command "${apt[0]}"; then
    say "installing ${missing[*]}"
    "${apt[@]}" update </dev/null >&2 || true # The lists at hand may still do.
    "${apt[@]}" install -y --no-install-recommends "${missing[@]}" </dev/null >&2 && return 0
  fi
  say "could not install these packages (by their Debian names): ${missing[*]}"
  say "if they are in a prefix of your own, add it to CMAKE_PREFIX_PATH"
  return 1
}

# Runs a command that compiles. Compilers are about a tenth faster when malloc asks for huge pages,
# but a test that measures memory must not run so.
with_huge_pages() {
  GLIBC_TUNABLES=glibc.malloc.hugetlb=1 "$@"
}

has_cache_entries() {
  local entry
  for entry in "${cache_entries[@]}"; do
    grep -qxF "$entry" "$build/CMakeCache.txt" || return 1
  done
}

# Configures again only when the packages at hand have changed, as when MPI has been installed,
# or when CMake's cache lacks one of `cache_entries`.
configure() {
  local package found=$root tests=OFF options=() stamp=$build/packages.txt
  for package in "${program_packages[@]}" "${optional_packages[@]}" catch2 libopenblas-dev; do
    if has_package "$package"; then
      found+=" $package"
    fi
  done
  if [[ -e $build/CMakeCache.txt && -e $stamp && $(<"$stamp") == "$found" ]] && has_cache_entries; then
    return 0
  fi

  if [[ -e $build/CMakeCache.txt ]] &&
    ! [[ $(sed -n 's/^CMAKE_HOME_DIRECTORY:INTERNAL=//p' "$build/CMakeCache.txt") -ef $root ]]; then
    rm -r "$build/CMakeCache.txt" "$build/CMakeFiles" # The checkout was moved or copied.
  fi
  [[ -e $build/CMakeCache.txt ]] || options=(-G Ninja)
  if has_package catch2; then
    tests=ON
  fi
  say "configuring $build"
  cmake -S "$root" -B "$build" "${options[@]}" --log-level=WARNING -U 'MPI*' \
    -DLOCKSTEP_BUILD_EXAMPLES=ON "-DLOCKSTEP_BUILD_TESTS=$tests" "${cache_entries[@]/#/-D}"
  echo "$found" >"$stamp"
}

# prepare TARGET NEEDED_PACKAGE... [-- WANTED_PACKAGE...] installs, configures and builds. One caller
# at a time does so, as when mpirun starts several at once.
prepare() (
  local target=$1 needed=()
  shift
  while (($# > 0)) && [[ $1 != -- ]]; do
    needed+=("$1")
    shift
  done
  mkdir -p "$build"
  exec </dev/null >&2 9<"$build"
  if ! flock --nonblock 9; then
    say "waiting for another build in $build"
    flock 9
  fi
  if ! install_packages "${needed[@]}" "${@:2}" 9<&-; then
    for package in "${needed[@]}"; do
      has_package "$package" || exit 1
    done
    say "going on without them"
  fi
  configure 9<&-
  { with_huge_pages cmake --build "$build" --target "$target" \
    --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" |
    sed -u -e '/Re-checking globbed directories/d' -e '/^ninja: no work to do/d'; } 9<&-
)
