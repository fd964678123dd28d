#include "trainer/run/known_commands.hpp"

#include <exception>
#include <filesystem>
#include <fstream>
#include <iterator>

#include "lockstep/io/output.hpp"
#include "trainer/hosts/file_copies.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {
namespace {

Path place_of_command(const std::string& hash) {
  return private_cache() / concat("command-", hash);
}

}  // namespace

std::string command_hash(const std::string& command) {
  return std::to_string(hash_text(concat(std::filesystem::current_path().string(), '\0', command)));
}

void remember_command(const std::string& command) {
  try {
    OutputFile file(place_of_command(command_hash(command)));
    file.append(command);
    file.commit();
  } catch (const std::exception& error) {
    note("A resume will need --reward-command again: ", error.what());
  }
}

std::optional<std::string> recall_command(const std::string& hash) {
  if (hash.find_first_not_of("0123456789") != std::string::npos) {
    return std::nullopt;
  }
  std::ifstream file(place_of_command(hash), std::ios::binary);
  const std::string command{std::istreambuf_iterator(file), {}};
  return file && command_hash(command) == hash ? std::optional(command) : std::nullopt;
}

}  // namespace lockstep::trainer
