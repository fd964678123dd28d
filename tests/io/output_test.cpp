#include "lockstep/io/output.hpp"

#include <map>

#include "support/catch.hpp"
#include "support/temp_folder.hpp"

namespace output_test {

using namespace lockstep;
namespace fs = std::filesystem;
using Files = std::map<std::string, std::string>;

/// Every file under `folder` but the list of owned ones.
Files files_in(const fs::path& folder) {
  Files files;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file() && entry.path().filename() != ".lockstep-files") {
      files[entry.path().lexically_relative(folder)] = file_bytes(entry.path());
    }
  }
  return files;
}

fs::path publish(const fs::path& folder, const Files& files, const fs::path& source = {}) {
  OutputFolder out(folder);
  for (const auto& [name, bytes] : files) {
    out.write(name, bytes);
  }
  if (!source.empty()) {
    out.copy_companions(source);
  }
  return out.commit();
}

const Files model{{"config.json", "config"}, {"model.safetensors", "weights"}};
const Files adapter{{"adapter_config.json", "rank"}, {"adapter_model.safetensors", "a and b"}};

TEST_CASE("an output folder appears only when it is committed") {
  const TempFolder folder;
  {
    const OutputFolder abandoned(folder / "out");
    abandoned.write("config.json", "half");
    CHECK_FALSE(fs::exists(folder / "out"));
    CHECK_THROWS_WITH(OutputFolder(folder / "out/"), contains("something else is writing it"));
  }
  CHECK(fs::is_empty(folder.path()));
  publish(folder / "out/", model);
  CHECK(files_in(folder / "out") == model);
  CHECK_THROWS_WITH(OutputFolder(folder / "out/config.json"), contains("has that name"));
}

TEST_CASE("new weights remove Lockstep's earlier ones, also in a copy of the folder") {
  const TempFolder folder;
  publish(folder / "out", model);
  fs::copy(folder / "out", folder / "copy");
  CHECK(publish(folder / "copy", adapter).empty());
  CHECK(files_in(folder / "copy") == adapter);
  CHECK(publish(folder / "copy", model).empty());
  CHECK(files_in(folder / "copy") == model);
  folder.write("copy/notes.txt", "mine");
  detail::OwnedFiles(folder / "copy").discard_all();
  CHECK(files_in(folder / "copy") == Files{{"notes.txt", "mine"}});
}

TEST_CASE(
    "foreign shards, adapters, edits and links are set aside, and never left beside weights") {
  const TempFolder folder;
  publish(folder / "out", model);
  Files expected = model;
  for (const std::string name :
       {"model-00001-of-00002.safetensors", "model.safetensors.index.json", "adapter_config.json",
        "adapter_model.safetensors", "config.json"}) {
    folder.write("out/" + name, "mine");
    expected["set-aside-1/" + name] = "mine";
  }
  folder.write("blob", "mine");
  fs::create_symlink("../blob", folder / "out/adapter_model.bin");
  expected["set-aside-1/adapter_model.bin"] = "mine";
  CHECK(publish(folder / "out", model) == folder / "out/set-aside-1");
  CHECK(files_in(folder / "out") == expected);
}

TEST_CASE("a list of owned files cannot name one outside its folder") {
  const TempFolder folder;
  publish(folder / "out", model);
  const std::string list = file_bytes(folder / "out/.lockstep-files");
  folder.write("victim", "config");
  folder.write("out/.lockstep-files", list + list.substr(0, 18) + "../victim\n");
  detail::OwnedFiles(folder / "out").discard_all();
  CHECK(files_in(folder.path()) == Files{{"victim", "config"}});
}

TEST_CASE("chat templates in their own folder go with the tokenizer") {
  const TempFolder folder;
  Files expected = model;
  for (const std::string name : {"additional_chat_templates/tools.jinja", "tokenizer.json"}) {
    folder.write("chatty/" + name, name);
    expected[name] = name;
  }
  folder.write("plain/README.md", "");
  publish(folder / "out", model, folder / "chatty");
  publish(folder / "out", model, folder / "out");
  CHECK(files_in(folder / "out") == expected);
  publish(folder / "out", model, folder / "plain");
  CHECK(files_in(folder / "out") == model);
  publish(folder / "out", model, folder / "chatty");
  CHECK(files_in(folder / "out") == expected);
}

TEST_CASE("an output may not be an input, by any path or link") {
  const TempFolder folder;
  const fs::path weights = folder.write("out/best/model.safetensors", "weights");
  fs::create_directories(folder / "linked");
  fs::create_symlink("../out/best/model.safetensors", folder / "linked/model.safetensors");
  fs::create_symlink("out/best", folder / "hop");
  fs::create_symlink("hop", folder / "hops");
  fs::create_symlink("loop", folder / "loop");
  fs::create_hard_link(weights, folder / "hard");
  for (const fs::path& output : {weights, weights.parent_path()}) {
    for (const char* input : {"out/best", "out/../out/best/.", "linked", "hops"}) {
      CHECK_THROWS_WITH(protect_inputs({.models = {folder / input}}, {output}), contains("lost"));
      CHECK_THROWS_WITH(protect_inputs({.data = {folder / input}}, {output}), contains("lost"));
    }
    CHECK_NOTHROW(protect_inputs({.data = {folder / "hard", folder / "loop", ""}}, {output}));
  }
  CHECK_THROWS_WITH(protect_inputs({.models = {folder / "hops"}}, {folder / "hop"}),
                    contains("lost"));
  CHECK_THROWS_WITH(publish(folder / "out/best", model, folder / "linked"), contains("lost"));
}

TEST_CASE("one file is replaced only if that loses nothing of anyone else's") {
  const TempFolder folder;
  const fs::path path = folder / " out";
  int writes = 0;
  const auto replaces = [&](const std::string& bytes) {
    const std::string before = fs::exists(path) ? file_bytes(path) : "";
    try {
      write_owned_file(path, [&](const fs::path& staged) {
        ++writes;
        detail::write_file(staged, bytes);
      });
    } catch (const Error& error) {
      CHECK_THAT(error.what(), contains("nothing proves that Lockstep wrote it"));
      CHECK(file_bytes(path) == before);
      return false;
    }
    CHECK(file_bytes(path) == bytes);
    return true;
  };
  CHECK(replaces("GGUF, first"));
  CHECK(replaces("GGUF, second"));
  for (const char* foreign : {"GGUF, edited", "GGUF, first"}) {
    folder.write(" out", foreign);
    CHECK_FALSE(replaces("GGUF, third"));
  }
  fs::rename(path, folder / "blob");
  fs::create_symlink("blob", path);
  folder.write("blob", "GGUF, second");
  CHECK_FALSE(replaces("GGUF, second"));
  CHECK(writes == 2);  // Each was refused before any work.
  fs::remove(path);
  folder.write(" out", "");
  CHECK(replaces("GGUF, third"));
  CHECK(detail::names_in_folder(folder.path()) ==
        std::vector<std::string>{" out", ". out.lockstep", "blob"});
}

TEST_CASE("an output file follows its folder, and not the folder's old name") {
  const TempFolder folder;
  fs::create_directory(folder / "run");
  OutputFile out(folder / "run/trace");
  out.append("first");
  fs::rename(folder / "run", folder / "moved");
  folder.write("run/trace", "second");
  out.commit();
  CHECK(files_in(folder.path()) == Files{{"moved/trace", "first"}, {"run/trace", "second"}});
}

}  // namespace output_test
