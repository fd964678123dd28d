#include "trainer/hosts/lifeline.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace lockstep::trainer {
namespace {

constexpr const char* lifeline_name = "the socket of --hosts";

// An abstract address is a null byte and a name.
constexpr std::size_t abstract_name_offset = offsetof(sockaddr_un, sun_path) + 1;

/// A message of one byte that carries standard output and standard error.
struct StreamsMessage {
  static constexpr std::array streams{STDOUT_FILENO, STDERR_FILENO};

  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof streams)> control{};
  msghdr header{nullptr, 0, &data, 1, control.data(), control.size(), 0};
};

bool is_this_user(const File& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return ::getsockopt(socket.descriptor(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == ::geteuid();
}

bool receive_exactly(const File& socket, void* into, std::size_t size) {
  for (std::size_t done = 0; done < size;) {
    const ssize_t count =
        ::recv(socket.descriptor(), static_cast<char*>(into) + done, size - done, 0);
    if (count <= 0) {
      return false;
    }
    done += static_cast<std::size_t>(count);
  }
  return true;
}

}  // namespace

std::string packed_message(const Json& message) {
  std::string bytes;
  Json::to_cbor(message, bytes);
  return bytes;
}

Json unpacked_message(const std::string& bytes) {
  return Json::from_cbor(bytes);
}

Lifeline Lifeline::connect(const std::string& address) {
  File socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), lifeline_name);
  sockaddr_un place{.sun_family = AF_UNIX, .sun_path = {}};
  const auto size = static_cast<socklen_t>(
      abstract_name_offset + address.copy(place.sun_path + 1, sizeof place.sun_path - 1));
  StreamsMessage message;
  if (::connect(socket.descriptor(), reinterpret_cast<sockaddr*>(&place), size) != 0 ||
      !is_this_user(socket) || ::recvmsg(socket.descriptor(), &message.header, 0) != 1 ||
      CMSG_FIRSTHDR(&message.header) == nullptr) {
    fail("the first process cannot reach the command that started it, so it is not on its machine");
  }
  std::array<int, 2> received{};
  std::memcpy(received.data(), CMSG_DATA(CMSG_FIRSTHDR(&message.header)), sizeof received);
  for (std::size_t index = 0; index < received.size(); ++index) {
    ::dup2(received[index], StreamsMessage::streams[index]);
    ::close(received[index]);
  }
  return Lifeline(std::move(socket));
}

void Lifeline::send(const Json& message) const {
  const std::string body = packed_message(message);
  const std::uint64_t size = body.size();
  const std::string whole = std::string(reinterpret_cast<const char*>(&size), sizeof size) + body;
  for (std::string_view rest = whole; !rest.empty();) {
    const ssize_t count = ::send(socket_.descriptor(), rest.data(), rest.size(), MSG_NOSIGNAL);
    rest.remove_prefix(count > 0 ? static_cast<std::size_t>(count) : rest.size());
  }
}

std::optional<Json> Lifeline::receive(double seconds) {
  pollfd wanted{socket_.descriptor(), POLLIN, 0};
  if (closed_ || ::poll(&wanted, 1, static_cast<int>(seconds * 1000)) <= 0) {
    return std::nullopt;
  }
  std::uint64_t size = 0;
  closed_ = !receive_exactly(socket_, &size, sizeof size);
  std::string body(closed_ ? 0 : size, '\0');
  closed_ = closed_ || !receive_exactly(socket_, body.data(), body.size());
  return closed_ ? std::nullopt : std::optional<Json>(std::in_place, unpacked_message(body));
}

void Lifeline::hang_up() const {
  ::shutdown(socket_.descriptor(), SHUT_WR);
}

LifelineListener::LifelineListener()
    : socket_(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), lifeline_name) {
  sockaddr_un place{.sun_family = AF_UNIX, .sun_path = {}};
  socklen_t size = sizeof place;
  auto* const any = reinterpret_cast<sockaddr*>(&place);
  // With no name given, Linux chooses a free one.
  if (::bind(socket_.descriptor(), any, sizeof place.sun_family) != 0 ||
      ::getsockname(socket_.descriptor(), any, &size) != 0 ||
      ::listen(socket_.descriptor(), 1) != 0) {
    socket_.refuse("open", errno);
  }
  address_.assign(place.sun_path + 1, size - abstract_name_offset);
}

std::optional<Lifeline> LifelineListener::accept() const {
  const int descriptor = ::accept4(socket_.descriptor(), nullptr, nullptr, SOCK_CLOEXEC);
  if (descriptor < 0) {
    return std::nullopt;
  }
  File socket(descriptor, lifeline_name);
  if (!is_this_user(socket)) {
    return std::nullopt;
  }
  StreamsMessage message;
  cmsghdr* const rights = CMSG_FIRSTHDR(&message.header);
  rights->cmsg_len = CMSG_LEN(sizeof StreamsMessage::streams);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(rights), StreamsMessage::streams.data(), sizeof StreamsMessage::streams);
  ::sendmsg(descriptor, &message.header, MSG_NOSIGNAL);
  return Lifeline(std::move(socket));
}

}  // namespace lockstep::trainer
