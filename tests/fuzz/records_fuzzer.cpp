// An input's first byte chooses the file's extension, and the rest is the file.

#include <array>

#include "chat/chat_model.hpp"
#include "fuzz/fuzzer.hpp"
#include "lockstep/records/dataset.hpp"

std::vector<std::string> fuzz_seeds() {
  const std::string pair =
      R"({"instruction": "é\n", "input": 1.5, "output": "\ud83d\ude42", "n": NaN})";
  const std::string chat =
      R"({"tools": "[]", "messages": [{"role": "user", "content": [{"text": "a"}]},)"
      R"({"from": "gpt", "value": null, "tool_calls": [{}]}]})";
  return {"0" + pair + "\r\n" + chat, R"(1{"v": [{"a": 1}], "data": [)" + pair + "," + chat + "]}",
          R"(1[{"text": "a"}, null, {"Text": "b"}])",
          "2Title\n\nid;Question;answer;\r\n1;\"a;\"\"\nb\";5\" c\n;;\n"};
}

void fuzz_one(std::string_view bytes) {
  static const std::filesystem::path model =
      chat_model::write(fuzz_folder(), chat_model::usual_template);
  static const lockstep::Tokenizer tokenizer(model);
  constexpr std::array names{"a.jsonl", "a.json", "a.csv"};
  if (bytes.empty()) {
    return;
  }
  const std::filesystem::path path =
      fuzz_folder().write(names.at(static_cast<unsigned char>(bytes[0]) % 3), bytes.substr(1));
  const lockstep::Dataset data = lockstep::read_dataset(
      {path},
      {.corpus = {.tokenizer = &tokenizer, .memory = 40'000}, .model = model, .context = 30});
  fuzz_require(!data.train.empty() || !data.held_out.empty(), "a file that is read gives data");
  for (std::size_t index = 0; index < data.train.examples.size(); ++index) {
    const lockstep::Examples::Size size = data.train.examples.size_of(index);
    fuzz_require(size.targets > 0 && size.inputs <= 30, "an example has an answer in the context");
  }
}
