// An event file is a run of TFRecords, each an `Event` of TensorBoard's event.proto.

#include "trainer/run/events.hpp"

#include <array>
#include <bit>
#include <chrono>
#include <cstdint>
#include <fstream>
#include <nlohmann/json.hpp>
#include <span>
#include <string_view>

#include "trainer/system/text.hpp"

namespace lockstep::trainer {
namespace {
namespace tfevents {

template <class Number>
std::string bytes_of(Number number) {
  const auto bytes = std::bit_cast<std::array<char, sizeof(Number)>>(number);
  return {bytes.begin(), bytes.end()};
}

/// CRC-32C, masked as TFRecord has it.
std::string checksum(std::string_view bytes) {
  std::uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<unsigned char>(byte);
    for (int bit = 0; bit < 8; ++bit) {
      crc = (crc >> 1U) ^ ((crc & 1U) * 0x82F63B78U);
    }
  }
  return bytes_of(std::rotr(~crc, 15) + 0xA282EAD8U);
}

std::string varint(std::uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7U) {
    bytes += static_cast<char>(number | 0x80U);
  }
  return bytes + static_cast<char>(number);
}

// A protocol buffer's field starts with its number and its wire type.

std::string whole_field(unsigned field, std::uint64_t value) {
  return varint(field << 3U) + varint(value);
}

std::string bytes_field(unsigned field, const std::string& value) {
  return varint(field << 3U | 2U) + varint(value.size()) + value;
}

template <class Real>
std::string real_field(unsigned field, Real value) {
  return varint(field << 3U | (sizeof(Real) == 8 ? 1U : 5U)) + bytes_of(value);
}

std::string record(double seconds, std::uint64_t step, const std::string& contents) {
  const std::string event = real_field(1, seconds) + whole_field(2, step) + contents;
  const std::string size = bytes_of(std::uint64_t{event.size()});
  return size + checksum(size) + event + checksum(event);
}

/// The file's version, and the start of a session, which makes a reader forget any earlier steps.
std::string opening(double seconds) {
  return record(seconds, 0, bytes_field(3, "brain.Event:2")) +
         record(seconds, 0, bytes_field(7, whole_field(1, 1)));
}

/// The values of a `Summary`. The members of an inner object are tagged "outer/inner".
std::string scalars(const Json& object, const std::string& prefix) {
  std::string values;
  for (const auto& [key, value] : object.get_ref<const Json::object_t&>()) {
    const std::string tag = prefix + key;
    if (value.is_object()) {
      values += scalars(value, tag + '/');
    } else if (tag != "step" && (value.is_number() || value.is_boolean())) {
      values += bytes_field(1, bytes_field(1, tag) + real_field(2, value.get<float>()));
    }
  }
  return values;
}

std::string record_of(const Json& line, double seconds) {
  return record(seconds, line.at("step").get<std::uint64_t>(), bytes_field(5, scalars(line, "")));
}

std::int64_t microseconds_now() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::microseconds>(now).count();
}

double seconds_now() {
  return static_cast<double>(microseconds_now()) / 1e6;
}

/// Calls `visit(line, seconds)` on each line of a log, with the time that its step took.
template <class Visit>
void for_each_line(const std::filesystem::path& log, const Visit& visit) {
  std::ifstream file(log, std::ios::binary);
  for (std::string text; std::getline(file, text);) {
    const Json line = Json::parse(text);
    const Json& ms = member(line, "ms");
    visit(line, ms.is_number() ? ms.get<double>() / 1000 : 0.0);
  }
}

/// Lists a new event file as the run's only one, before it exists, and creates it.
File create(const std::filesystem::path& folder) {
  const std::string name =
      concat(run_files::events_prefix, microseconds_now(), run_files::events_suffix);
  OwnedFiles owned(folder);
  discard_events(folder, owned);
  owned.adopt({{name, "-"}});
  return {(folder / name).string(), O_WRONLY | O_CREAT | O_EXCL};
}

}  // namespace tfevents
}  // namespace

EventFile::EventFile(const std::filesystem::path& folder) : file_(tfevents::create(folder)) {
  // The log has no clock times, so its steps are dated as if they had just run without a pause.
  const std::filesystem::path log = folder / run_files::log;
  double clock = tfevents::seconds_now();
  tfevents::for_each_line(log, [&](const Json&, double seconds) { clock -= seconds; });
  append(tfevents::opening(clock));
  tfevents::for_each_line(log, [&](const Json& line, double seconds) {
    clock += seconds;
    append(tfevents::record_of(line, clock));
  });
}

void EventFile::add(const std::string& line) {
  append(tfevents::record_of(Json::parse(line), tfevents::seconds_now()));
}

void EventFile::append(const std::string& bytes) {
  file_.write(size_, std::as_bytes(std::span(bytes)));
  size_ += bytes.size();
}

void discard_events(const std::filesystem::path& folder, OwnedFiles& owned) {
  for (const std::string& name : names_in_folder(folder)) {
    if (is_events_name(name)) {
      owned.discard(name);
    }
  }
}

}  // namespace lockstep::trainer
