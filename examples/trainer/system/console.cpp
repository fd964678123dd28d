#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <system_error>
#include <utility>

#include "trainer/report/json_text.hpp"
#include "trainer/system/console.hpp"
#include "trainer/system/processes.hpp"

namespace lockstep::trainer {
namespace {

std::filesystem::path run_folder;  // Set before any rank starts.

}  // namespace

std::string with_folder_name(std::string message) {
  constexpr std::string_view anchor = descriptor_folder;
  std::string name = run_folder.string();
  if (name.size() > 1 && name.ends_with('/')) {
    name.pop_back();
  }
  for (std::size_t at = 0; !name.empty() && (at = message.find(anchor, at)) != std::string::npos;
       ++at) {
    const std::size_t end = message.find_first_not_of("0123456789", at + anchor.size());
    if (end != std::string::npos && message[end] == '/') {
      message.replace(at, end - at, name);
    }
  }
  return message;
}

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
  quote(with_folder_name(line));
}

void quote(const std::string& line) {
  if (this_process().rank == 0) {
    print_note(line);
  }
}

}  // namespace lockstep::trainer
