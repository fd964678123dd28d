#include "lockstep/hub/fetch.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <cstdlib>
#include <future>
#include <optional>

#include "hub/mock_hub.hpp"
#include "lockstep/core/file.hpp"
#include "support/catch.hpp"
#include "support/temp_folder.hpp"

namespace fetch_test {

using lockstep::fetch_model;
using mock::Reply;
using mock::Request;
using Offsets = std::vector<std::size_t>;
using Names = std::vector<std::string>;
using Path = std::filesystem::path;

std::string counting() {
  std::string text;
  for (int number = 0; number < 20000; ++number) {
    text += std::to_string(number) + ' ';
  }
  return text;
}

const std::string weights = counting();
const mock::Files otter{
    {"config.json", "{}"}, {"tokenizer.json", "hello\n"}, {"model.safetensors", weights}};

mock::Files otter_with(mock::Files more) {
  more.insert(otter.begin(), otter.end());
  return more;
}

/// An empty cache and a Hub, with the environment set to them and to nothing of the user's.
class Scene : public TempFolder {
 public:
  explicit Scene(std::map<std::string, mock::Files> models = {{"zoo/otter", otter}})
      : hub(std::move(models)) {
    for (const char* name : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN",
                             "TRANSFORMERS_OFFLINE", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH",
                             "HF_HUB_DISABLE_IMPLICIT_TOKEN"}) {
      set(name, "");
    }
    set("HF_HOME", path());
    set("HF_ENDPOINT", hub.url() + '/');
    set("HF_HUB_DOWNLOAD_TIMEOUT", "60");
    set("no_proxy", "*");
  }

  static void set(const char* name, const std::string& value) { ::setenv(name, value.c_str(), 1); }

  static std::string refusal(const std::string& name = "zoo/otter") {
    try {
      fetch_model(name);
    } catch (const lockstep::Error& error) {
      return error.what();
    }
    return "nothing was thrown";
  }

  static bool fetches_weights() {
    return file_bytes(fetch_model("zoo/otter") / "model.safetensors") == weights;
  }

  mock::Hub hub;
  const std::string checksum = mock::digest(weights, EVP_sha256());
  const std::string blob = "hub/models--zoo--otter/blobs/" + checksum;
  const Path snapshot = path() / "hub/models--zoo--otter/snapshots" / mock::commit;
};

Names files_in(const Path& folder) {
  Names names;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (!entry.is_directory()) {
      names.push_back(entry.path().lexically_relative(folder));
    }
  }
  std::sort(names.begin(), names.end());
  return names;
}

TEST_CASE("only the needed files are fetched, once, into huggingface_hub's layout") {
  Scene scene({{"zoo/otter", otter_with({{"README.md", "a"},
                                         {"vocab.json", "b"},
                                         {"pytorch_model.bin", "c"},
                                         {"onnx/config.json", "d"},
                                         {"consolidated.safetensors", "e"},
                                         {"generation_config.json", ""},
                                         {"additional_chat_templates/tool_use.jinja", "f"}})}});
  CHECK(fetch_model("zoo/otter", {.weights = false}) == scene.snapshot);
  CHECK(files_in(scene.snapshot) == Names{"additional_chat_templates/tool_use.jinja", "config.json",
                                          "generation_config.json", "tokenizer.json"});
  CHECK(file_bytes(scene.snapshot / "additional_chat_templates/tool_use.jinja") == "f");
  // From `echo hello | git hash-object --stdin`.
  CHECK(std::filesystem::read_symlink(scene.snapshot / "tokenizer.json") ==
        "../../blobs/ce013625030ba8dba906f756967f9e9ca394464a");
  CHECK(file_bytes(scene / "hub/models--zoo--otter/refs/main") == mock::commit);
  CHECK(scene.fetches_weights());
  CHECK(scene.hub.requests("/resolve/").size() == 4);
  const std::size_t asked = scene.hub.requests().size();
  CHECK(scene.fetches_weights());
  CHECK(scene.hub.requests().size() == asked);
}

TEST_CASE("a snapshot that lacks a shard or its tokenizer is completed, from a list in pages") {
  Scene scene({{"zoo/otter",
                {{"config.json", "{}"},
                 {"tokenizer.json", "hello\n"},
                 {"model.safetensors.index.json",
                  R"({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}})"},
                 {"1.safetensors", "one"},
                 {"2.safetensors", "two"},
                 {"3.safetensors", "unused"}}},
               {"zoo/mute", {{"config.json", "{}"}, {"model.safetensors", "w"}}}});
  scene.hub.spoil("recursive=true", [&](const Request&, Reply& reply) {
    reply = {.body = "[]",
             .headers = "Link: <" + scene.hub.url() +
                        "/api/models/zoo/otter/tree/main?cursor=2>; rel=\"next\"\r\n"};
  });
  fetch_model("zoo/otter");
  const Names whole = files_in(scene.snapshot);
  CHECK(whole.size() == 5);
  for (const char* name : {"2.safetensors", "tokenizer.json"}) {
    std::filesystem::remove(scene.snapshot / name);
    CHECK(files_in(fetch_model("zoo/otter")) == whole);
  }
  scene.hub.mend();
  fetch_model("zoo/mute");
  fetch_model("zoo/mute");
  CHECK(scene.hub.requests("mute/revision").size() == 1);
}

TEST_CASE("an adapter brings its base, at its revision") {
  Scene scene({{"zoo/otter", otter},
               {"zoo/tricks",
                {{"adapter_config.json", R"({"peft_type": "LORA", "r": 2, "lora_alpha": 2,
                     "base_model_name_or_path": "zoo/otter", "revision": "refs/pr/1"})"},
                 {"adapter_model.safetensors", "w"}}}});
  CHECK(files_in(fetch_model("zoo/tricks")).size() == 2);
  CHECK(files_in(scene.snapshot).size() == 3);
  CHECK(scene.hub.requests("otter/revision/refs%2Fpr%2F1").size() == 1);
  CHECK(files_in(scene / "hub/models--zoo--otter/refs") == Names{"refs/pr/1"});
  scene.write("own/adapter_config.json", R"({"peft_type": "LORA", "r": 2, "lora_alpha": 2,
      "base_model_name_or_path": "zoo/otter", "revision": "../../out"})");
  CHECK_THAT(scene.refusal(scene / "own"), contains("is not the name of a revision"));
}

TEST_CASE("a broken connection resumes, on a mirror that gives no length or ignores Range too") {
  Scene scene;
  const int mirror = GENERATE(0, 1, 2, 3);
  scene.hub.spoil("model.safetensors",
                  [&, first = true](const Request& asked, Reply& reply) mutable {
                    reply.has_length = mirror != 1;
                    if (std::exchange(first, false)) {
                      reply.cut = 5000;
                    } else if (mirror == 2) {
                      reply = {.body = weights};
                    } else if (mirror == 3 && asked.offset > 0) {
                      reply = {.status = 416};
                    }
                  });
  CHECK(scene.fetches_weights());
  CHECK(scene.hub.offsets("model.safetensors") ==
        (mirror == 3 ? Offsets{0, 5000, 0} : Offsets{0, 5000}));
}

TEST_CASE("a damaged file is never used") {
  Scene scene;
  SECTION("from the server") {
    const std::string file = GENERATE("model.safetensors", "tokenizer.json");
    scene.hub.spoil(file, [](const Request&, Reply& reply) { reply.body[3] ^= 1; });
    CHECK_THAT(scene.refusal(), contains(file) && contains("damaged"));
    scene.hub.spoil(file, [](const Request&, Reply& reply) { reply.body += '!'; });
    CHECK_THAT(scene.refusal(), contains("sent more than"));
    CHECK_FALSE(exists(scene.snapshot / file));
    CHECK_FALSE(exists(scene / scene.blob));
    scene.hub.mend();
  }
  SECTION("from an earlier download") {
    scene.write(scene.blob + GENERATE(".incomplete", ""),
                std::string(GENERATE(std::size_t{10}, weights.size(), weights.size() + 1), 'x'));
  }
  CHECK(scene.fetches_weights());
}

TEST_CASE("a token goes to the Hub, and to no other host or port") {
  Scene scene;
  mock::Hub other({{"zoo/otter", otter}});
  const bool in_file = GENERATE(false, true);
  scene.write("token", in_file ? "secret\r\n" : "stale");
  scene.set("HF_TOKEN", in_file ? "" : "secret");
  scene.hub.spoil("/resolve/", [&](const Request& asked, Reply& reply) {
    const bool by_port = asked.path.ends_with(".safetensors");
    if (by_port || (asked.path.ends_with("config.json") && !asked.token.empty())) {
      const std::string there = by_port ? other.url() : scene.hub.url("localhost");
      reply = {
          .status = 302, .body = "Moved", .headers = "Location: " + there + asked.path + "\r\n"};
    }
  });
  CHECK(scene.fetches_weights());
  CHECK(scene.hub.requests("/tree/").at(0).token == "secret");
  CHECK(scene.hub.requests("model.safetensors").at(0).token == "secret");
  CHECK(scene.hub.requests("config.json").at(1).token.empty());
  CHECK(other.requests().at(0).token.empty());
  scene.set("HF_TOKEN", "secret\r\nHost: other");
  CHECK_THAT(scene.refusal("zoo/else"), contains("one word") && !contains("secret"));
}

TEST_CASE("a refusal says what to do, in plain text") {
  Scene scene;
  const auto refusal = [&](const std::string& part, const Reply& given) {
    scene.hub.spoil(part, [&](const Request&, Reply& reply) { reply = given; });
    return scene.refusal();
  };
  CHECK_THAT(scene.refusal("zoo/oter"), contains("does not exist as a folder") && contains("404"));
  CHECK_THAT(refusal("/api/", {.status = 401}), contains("401") && contains("set HF_TOKEN"));
  scene.set("HF_TOKEN", "secret");
  CHECK_THAT(
      refusal("/resolve/", {.status = 403, .headers = "X-Error-Message: \033[2J\xC2\x9B!\r\n"}),
      contains("403 (?[2J?"
               "?!)") &&
          contains("ask for access") && !contains("secret"));
  CHECK_THAT(refusal("/api/", {.body = "<html>\033"}), contains("not answer in JSON"));
  CHECK_THAT(refusal("/api/", {.body = R"({"sha": "../../out"})"}), contains("names no commit"));
  CHECK_THAT(refusal("/api/", {.status = 307, .headers = "Location: /api/again\r\n"}),
             contains("redirects without end"));
  const std::string local = "Location: file://" + scene.write("own", "{}").string() + "\r\n";
  CHECK_THAT(refusal("/api/", {.status = 302, .headers = local}), contains("not HTTP"));
  CHECK_THAT(refusal("/api/", {.status = 503}), contains("Try again later"));
}

TEST_CASE("no name from the server leads out of the cache") {
  const std::string way = "../../../../out.safetensors";
  Scene scene({{"zoo/otter",
                {{"config.json", "{}"},
                 {"additional_chat_templates/../../../../../out.jinja", "a"},
                 {"model.safetensors.index.json", R"({"weight_map": {"a": ")" + way + "\"}}"},
                 {way, "b"}}}});
  CHECK_THAT(scene.refusal(), contains("needs the file " + way));
  scene.hub.spoil("/tree/", [](const Request&, Reply& reply) {
    reply.body = R"([{"type": "file", "path": "model.safetensors", "size": 1},
        {"type": "file", "path": "config.json", "size": 2, "oid": "../../../out"}])";
  });
  std::filesystem::remove(scene.snapshot / "config.json");
  CHECK_THAT(scene.refusal(), contains("lists no checksum"));
  for (const std::string& file : files_in(scene.path())) {
    CHECK(file.starts_with("hub/"));
  }
}

TEST_CASE("a stalled server is an error, and the download then resumes") {
  Scene scene;
  fetch_model("zoo/otter", {.weights = false});
  scene.hub.spoil("model.safetensors", [](const Request&, Reply& reply) {
    reply.cut = 0;
    reply.stalls = true;
  });
  scene.write(scene.blob + ".incomplete", weights.substr(0, 700));
  scene.set("HF_HUB_DOWNLOAD_TIMEOUT", "0.2");
  CHECK_THAT(scene.refusal(), contains("stalled") && contains("will resume"));
  scene.set("HF_HUB_DOWNLOAD_TIMEOUT", "60");
  scene.hub.mend();
  CHECK(scene.fetches_weights());
  CHECK(scene.hub.offsets("model.safetensors").back() == 700);
}

TEST_CASE("those who fetch at once share one download, and a stalled one is an error") {
  Scene scene;
  fetch_model("zoo/otter", {.weights = false});
  const Path lock = scene.write("hub/.locks/models--zoo--otter/" + scene.checksum + ".lock", "");
  std::optional<lockstep::detail::File> held(std::in_place, lock.string(), O_RDWR);
  REQUIRE(::flock(held->descriptor(), LOCK_EX) == 0);
  scene.set("HF_HUB_DOWNLOAD_TIMEOUT", "0.1");
  const std::string refusal = scene.refusal();
  CHECK_THAT(refusal, contains("stalled"));
  CHECK(scene.hub.requests("model.safetensors").empty());
  scene.set("HF_HUB_DOWNLOAD_TIMEOUT", "60");
  std::array<std::future<bool>, 4> fetches;
  for (std::future<bool>& fetch : fetches) {
    fetch = std::async(std::launch::async, Scene::fetches_weights);
  }
  held.reset();
  for (std::future<bool>& fetch : fetches) {
    CHECK(fetch.get());
  }
  CHECK(scene.hub.requests("model.safetensors").size() == 1);
}

TEST_CASE("offline, and for a path, the Hub is not asked") {
  Scene scene;
  scene.set("HF_HUB_OFFLINE", "True");
  CHECK_THAT(scene.refusal(), contains("unset HF_HUB_OFFLINE"));
  scene.set("HF_HUB_OFFLINE", "0");
  for (const char* path : {"./zoo/otter", "zoo/otter/best", "otter"}) {
    CHECK_THAT(scene.refusal(path), contains("does not exist"));
  }

  // This base was in the folder zoo, beside its adapter.
  scene.write("zoo/notes.txt", "");
  scene.write("own/adapter_config.json", R"({"peft_type": "LORA", "r": 2, "lora_alpha": 2,
      "base_model_name_or_path": "zoo/otter"})");
  CHECK(fetch_model(scene / "own") == scene / "own");
  CHECK(scene.hub.requests().empty());
}

TEST_CASE("variables in HF_HOME are expanded as Python does") {
  const Scene scene;
  scene.set("LOCKSTEP_TEST_WORD", "w");
  scene.set("HF_HOME", scene / "$LOCKSTEP_TEST_WORD-${LOCKSTEP_TEST_WORD}$LOCKSTEP_UNSET${$");
  fetch_model("zoo/otter");
  CHECK(exists(scene / "w-w$LOCKSTEP_UNSET${$" / scene.blob));
}

}  // namespace fetch_test
