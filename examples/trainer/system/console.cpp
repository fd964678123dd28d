#include "trainer/system/console.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <system_error>
#include <utility>

#include "trainer/run/locked_folder.hpp"
#include "trainer/system/processes.hpp"

namespace lockstep::trainer {
namespace {

std::filesystem::path run_folder;  // Set before any rank starts.

}  // namespace

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail("cannot write to standard output: ", std::generic_category().message(errno));
  }
}

void print_generated(std::string_view text) {
  print(::isatty(STDOUT_FILENO) != 0 ? printable(text) : text);
}

void print_json(const OrderedJson& value) {
  print(json_text(value) + "\n");
}

void name_open_folder(const std::filesystem::path& out) {
  run_folder = out;
}

void write_note(const std::string& line) {
  if (this_process().rank == 0) {
    print_note(with_folder_name(line, run_folder));
  }
}

}  // namespace lockstep::trainer
