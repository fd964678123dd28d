#pragma once

// The local socket between a supervisor and the first process of its job. The flags travel on it,
// since mpirun would take some values, such as ":", for its own. Each end sees the other's death.

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>

#include "lockstep/core/file.hpp"
#include "lockstep/data/json.hpp"
#include "trainer/system/text.hpp"

namespace lockstep::trainer {

/// CBOR, since a flag or a file's name need not be UTF-8.
std::string packed_message(const Json& message);
Json unpacked_message(const std::string& bytes);

class Lifeline {
 public:
  explicit Lifeline(File socket) : socket_(std::move(socket)) {}

  /// For the first process, which gets the supervisor's standard output and error as its own.
  static Lifeline connect(const std::string& address);

  /// Does nothing if the other end is gone.
  void send(const Json& message) const;

  /// Nothing if no message comes in time, or once the other end has closed.
  std::optional<Json> receive(double seconds);

  bool closed() const { return closed_; }

  /// The other end sees this one closed, but can still be heard.
  void hang_up() const;

 private:
  File socket_;
  bool closed_ = false;
};

/// The supervisor's end, until the first process has connected. It has no file to leave behind.
class LifelineListener {
 public:
  LifelineListener();

  const std::string& address() const { return address_; }

  /// It does not wait, and turns away the processes of other users.
  std::optional<Lifeline> accept() const;

 private:
  File socket_;
  std::string address_;
};

}  // namespace lockstep::trainer
