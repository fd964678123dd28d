// The first byte says what the rest is: a file, a header and its data, or a folder's index.

#include <cstring>

#include "fuzz/fuzzer.hpp"
#include "lockstep/io/safetensors/reader.hpp"
#include "lockstep/io/safetensors/writer.hpp"

namespace {

using lockstep::DType;

std::string sample_header() {
  return lockstep::detail::safetensors_header({{"a", DType::float64, {}},
                                               {"b", DType::float32, {2, 2}},
                                               {"c", DType::float16, {3}},
                                               {"d", DType::bfloat16, {1}},
                                               {"e", DType::int64, {0, 5}},
                                               {"f", DType::uint8, {8}}});
}

std::string sample_data() {
  return std::string(40, '\x3C');
}

/// Supplies the length, so that a mutation may change the header's.
std::string framed(std::string_view header, std::string_view data) {
  const std::uint64_t length = header.size();
  std::string bytes(sizeof length, '\0');
  std::memcpy(bytes.data(), &length, sizeof length);
  return bytes.append(header).append(data);
}

void read_all(const std::filesystem::path& path) {
  const lockstep::detail::SafetensorsReader reader(path);
  for (const auto& [name, tensor] : reader.tensors()) {
    fuzz_require(tensor.bytes.end <= std::filesystem::file_size(reader.file_of(name)),
                 "a tensor lies inside its file");
    if (tensor.dtype && tensor.type.find('F') != std::string_view::npos) {
      std::vector<double> wide(tensor.count);
      reader.read(name, {0, tensor.count}, std::span{wide});
      std::vector<lockstep::Float16> narrow(tensor.count / 2);
      reader.read(name, {tensor.count - narrow.size(), tensor.count}, std::span{narrow});
    }
  }
}

}  // namespace

std::vector<std::string> fuzz_seeds() {
  return {"F" + sample_header() + sample_data(),
          "H" + sample_header().substr(8) + "|" + sample_data(),
          R"(H{"m":{"dtype":"BOOL","shape":[2],"data_offsets":[0,2]}}|ab)",
          R"(I{"metadata": {"total_size": 40}, "weight_map": {"a": "one", "b": "./one"}})"};
}

void fuzz_one(std::string_view bytes) {
  const TempFolder& folder = fuzz_folder();
  const std::string_view rest = bytes.substr(bytes.empty() ? 0 : 1);
  if (bytes.starts_with('I')) {
    folder.write("sharded/one", sample_header() + sample_data());
    read_all(folder.write("sharded/model.safetensors.index.json", rest).parent_path());
  } else if (bytes.starts_with('H')) {
    const std::vector<std::string_view> parts = fuzz_parts(rest, "|", 2);
    read_all(folder.write("model.safetensors", framed(parts[0], parts[1])));
  } else {
    read_all(folder.write("model.safetensors", rest));
  }
}
