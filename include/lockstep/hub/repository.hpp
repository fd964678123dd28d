#pragma once

// One commit of a model on the Hub: the list of its files, and their bytes.

#include <algorithm>
#include <cstddef>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>

#include "lockstep/data/json.hpp"
#include "lockstep/hub/http.hpp"

namespace lockstep::detail {

struct HubFile {
  std::string name;
  std::size_t size = 0;
  std::string checksum{};  ///< In hexadecimal, and the name of its blob. Empty if none was given.
  bool in_git = true;      ///< Whether that is the id of a git blob, or else LFS's plain SHA-256.
};

/// Whether `path` stays below any folder that it is joined to, and needs no escapes in a URL.
inline bool is_plain_path(std::string_view path) {
  const std::size_t slash = path.find('/');
  return is_hub_name(path.substr(0, slash)) && path.find("..") == std::string_view::npos &&
         (slash == std::string_view::npos || is_plain_path(path.substr(slash + 1)));
}

/// The string in `value` if it is a SHA-1 or a SHA-256, or else an empty one.
inline std::string hash_in(const Json& value) {
  const std::string text = value.is_string() ? value.get<std::string>() : "";
  const bool digits = text.find_first_not_of("0123456789abcdef") == std::string::npos;
  return digits && (text.size() == 40 || text.size() == 64) ? text : "";
}

/// Sizes and checksums come from the Hub's API, since a mirror may omit the headers that have them.
class HubRepository {
 public:
  HubRepository(std::string name, const std::string& revision)
      : name_(std::move(name)),
        endpoint_(hub_endpoint()),
        http_(origin_of(endpoint_), hub_token(), hub_timeout()) {
    if (origin_of(endpoint_).empty()) {
      fail("HF_ENDPOINT must be an address that starts with https:// or http://");
    }
    if (revision.size() > longest_path || !is_plain_path(revision)) {
      fail(plain_text(revision), " is not the name of a revision");
    }
    std::string escaped;
    for (const char letter : revision) {
      escaped += letter == '/' ? std::string("%2F") : std::string(1, letter);
    }
    const std::string api = endpoint_ + "/api/models/" + name_;
    commit_ = hash_in(member(read(api + "/revision/" + escaped).first, "sha"));
    if (commit_.empty()) {
      fail("the server names no commit of it");
    }
    std::string page = api + "/tree/" + commit_ + "?recursive=true";
    for (int pages = 0; !page.empty(); ++pages) {
      if (pages == 200) {
        fail("the server's list of its files does not end");
      }
      const auto [entries, next] = read(page);
      for (const Json& entry : entries) {
        add(entry);
      }
      page = next;
    }
  }

  const std::string& name() const { return name_; }
  const std::string& commit() const { return commit_; }
  double timeout() const { return http_.timeout(); }

  /// Only those with plain paths, so that no name from the server can lead out of the cache.
  const std::map<std::string, HubFile>& files() const { return files_; }
  bool has(const std::string& path) const { return files_.contains(path); }

  const HubFile& file(const std::string& path) const {
    if (!has(path)) {
      fail(name_, " on the Hugging Face Hub needs the file ", plain_text(path),
           ", but has none that can be stored under that name");
    }
    return files_.at(path);
  }

  /// False if the server has no bytes at `offset`. A server may also send all of the file.
  bool download(const HubFile& file, std::size_t offset, const HttpClient::Receiver& receive) {
    const HttpResponse response = http_.get(
        endpoint_ + '/' + name_ + "/resolve/" + commit_ + '/' + file.name, offset, receive);
    if (offset > 0 && response.status == 416) {
      return false;
    }
    require_success(response);
    return true;
  }

 private:
  static constexpr std::size_t longest_path = 200;

  void add(const Json& entry) {
    const Json& path = member(entry, "path");
    const Json& size = member(entry, "size");
    if (member(entry, "type") != "file" || !path.is_string() || !size.is_number_unsigned()) {
      return;
    }
    const Json& lfs = member(entry, "lfs");
    const HubFile listed{.name = path.get<std::string>(),
                         .size = size.get<std::size_t>(),
                         .checksum = hash_in(member(lfs.is_object() ? lfs : entry, "oid")),
                         .in_git = !lfs.is_object()};
    if (listed.name.size() <= longest_path && is_plain_path(listed.name)) {
      files_.emplace(listed.name, listed);
    }
  }

  /// The JSON at `url`, and the address of its next page if it has one.
  std::pair<Json, std::string> read(const std::string& url) {
    std::string text;
    HttpResponse response;
    with_retries(
        [&] {
          text.clear();
          response = http_.get(url, 0, [&](const HttpResponse&, std::string_view bytes) {
            check_json_size(text.size() + bytes.size(), "the server's answer");
            text += bytes;
          });
          require_success(response);
        },
        [] { return std::size_t{0}; });
    const std::string link = response.header("link");
    const std::size_t end = link.find(">; rel=\"next\"");
    const std::size_t start = link.rfind('<', end);
    const bool more = end != std::string::npos && start != std::string::npos;
    try {
      return {parse_json(text, url), more ? link.substr(start + 1, end - start - 1) : ""};
    } catch (const Error&) {
      fail(response.server, " does not answer in JSON, as the Hub does. Check HF_ENDPOINT");
    }
  }

  void require_success(const HttpResponse& response) const {
    if (response.succeeded()) {
      return;
    }
    const long status = response.status;
    const std::string said = plain_text(response.header("x-error-message"));
    const std::string answer =
        concat(response.server, " answered ", status, said.empty() ? "" : " (" + said + ")");
    if (status == 408 || status == 429 || status >= 500) {
      throw TransientError(answer + ". Try again later");
    }
    // The Hub gives 401 for a model that does not exist too, so as not to reveal private ones.
    if (response.from_home && (status == 401 || status == 403)) {
      fail(answer, ". Check the name. If the model is gated or private, ask for access on its ",
           "page, and ",
           http_.has_token() ? "check that your token is valid and may read it" : "set HF_TOKEN");
    }
    fail(answer, response.from_home && status == 404 ? ". Check the name" : "");
  }

  std::string name_;
  std::string endpoint_;
  HttpClient http_;
  std::string commit_;
  std::map<std::string, HubFile> files_;
};

}  // namespace lockstep::detail
