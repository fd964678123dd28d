#pragma once

// A Hugging Face Hub on loopback, whose answers a test can spoil.

#include <netinet/in.h>
#include <openssl/evp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <mutex>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace mock {

using Files = std::map<std::string, std::string>;

inline const std::string commit(40, 'c');

inline std::string digest(const std::string& bytes, const EVP_MD* kind) {
  std::array<unsigned char, EVP_MAX_MD_SIZE> hash{};
  unsigned size = 0;
  EVP_Digest(bytes.data(), bytes.size(), hash.data(), &size, kind, nullptr);
  std::string text;
  for (unsigned index = 0; index < size; ++index) {
    text += {"0123456789abcdef"[hash[index] / 16], "0123456789abcdef"[hash[index] % 16]};
  }
  return text;
}

struct Request {
  std::string path;
  std::string token;
  std::size_t offset = 0;
};

struct Reply {
  int status = 200;
  std::string body{};
  std::string headers{};                ///< Each ends with \r\n.
  std::size_t cut = std::string::npos;  ///< Only so much of the body is sent.
  bool stalls = false;                  ///< It then waits for the client to leave.
  bool has_length = true;
};

class Hub {
 public:
  using Fault = std::function<void(const Request&, Reply&)>;

  explicit Hub(std::map<std::string, Files> models) : models_(std::move(models)) {
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    socklen_t size = sizeof address;
    auto* const any = reinterpret_cast<sockaddr*>(&address);
    if (::bind(listener_, any, size) != 0 || ::listen(listener_, 16) != 0 ||
        ::getsockname(listener_, any, &size) != 0) {
      throw std::runtime_error("cannot listen on loopback");
    }
    port_ = ntohs(address.sin_port);
    acceptor_ = std::thread([this] {
      std::vector<std::jthread> servers;
      for (int client = 0; (client = ::accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
        servers.emplace_back([this, client] {
          serve(client);
          ::close(client);
        });
      }
    });
  }
  Hub(const Hub&) = delete;
  Hub& operator=(const Hub&) = delete;
  ~Hub() {
    ::shutdown(listener_, SHUT_RDWR);
    acceptor_.join();
    ::close(listener_);
  }

  std::string url(const std::string& host = "127.0.0.1") const {
    return "http://" + host + ':' + std::to_string(port_);
  }

  /// From now on, `fault` edits the replies to the paths that hold `part`.
  void spoil(const std::string& part, Fault fault) {
    const std::lock_guard lock(mutex_);
    part_ = part;
    fault_ = std::move(fault);
  }

  void mend() { spoil("", nullptr); }

  std::vector<Request> requests(const std::string& part = "") {
    const std::lock_guard lock(mutex_);
    std::vector<Request> found = requests_;
    std::erase_if(found, [&](const Request& seen) { return !holds(seen.path, part); });
    return found;
  }

  /// Where each request for a file began.
  std::vector<std::size_t> offsets(const std::string& file) {
    std::vector<std::size_t> starts;
    for (const Request& request : requests(file)) {
      starts.push_back(request.offset);
    }
    return starts;
  }

 private:
  static bool holds(const std::string& text, const std::string& part) {
    return text.find(part) != std::string::npos;
  }

  static std::string listing(const Files& files) {
    nlohmann::json entries = nlohmann::json::array();
    for (const auto& [name, bytes] : files) {
      const std::string object = "blob " + std::to_string(bytes.size()) + '\0' + bytes;
      nlohmann::json entry{{"type", "file"}, {"path", name}, {"size", bytes.size()}};
      entry["oid"] = digest(object, EVP_sha1());
      if (name.ends_with(".safetensors")) {
        entry["lfs"]["oid"] = digest(bytes, EVP_sha256());
      }
      entries.push_back(entry);
    }
    return entries.dump();
  }

  Reply answer(const Request& request) const {
    for (const auto& [name, files] : models_) {
      if (request.path.starts_with("/api/models/" + name + "/revision/")) {
        return {.body = R"({"sha": ")" + commit + "\"}"};
      }
      if (request.path.starts_with("/api/models/" + name + "/tree/")) {
        return {.body = listing(files)};
      }
      std::string folder = '/' + name;
      folder += "/resolve/" + commit + '/';
      if (request.path.starts_with(folder)) {
        return {.status = request.offset > 0 ? 206 : 200,
                .body = files.at(request.path.substr(folder.size())).substr(request.offset)};
      }
    }
    return {.status = 404};
  }

  void serve(int client) {
    std::string head;
    char byte = 0;
    while (!head.ends_with("\r\n\r\n")) {
      if (::recv(client, &byte, 1, 0) != 1) {
        return;
      }
      head += byte;
    }
    const auto after = [&](const std::string& start, const char* ends) {
      const std::string rest =
          holds(head, start) ? head.substr(head.find(start) + start.size()) : "";
      return rest.substr(0, rest.find_first_of(ends));
    };
    const Request request{after("GET ", " "), after("Authorization: Bearer ", "\r"),
                          std::stoul('0' + after("Range: bytes=", "-"))};
    Reply reply = answer(request);
    {
      const std::lock_guard lock(mutex_);
      requests_.push_back(request);
      if (fault_ && holds(request.path, part_)) {
        fault_(request, reply);
      }
    }
    const std::string length = "Content-Length: " + std::to_string(reply.body.size()) + "\r\n";
    const std::string text = "HTTP/1.1 " + std::to_string(reply.status) +
                             " Status\r\nConnection: close\r\n" + (reply.has_length ? length : "") +
                             reply.headers + "\r\n" + reply.body.substr(0, reply.cut);
    ::send(client, text.data(), text.size(), MSG_NOSIGNAL);
    if (reply.stalls) {
      ::recv(client, &byte, 1, 0);
    }
  }

  std::map<std::string, Files> models_;
  int listener_ = ::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  int port_ = 0;
  std::thread acceptor_;
  std::mutex mutex_;
  std::string part_;
  Fault fault_;
  std::vector<Request> requests_;
};

}  // namespace mock
