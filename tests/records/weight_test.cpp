#include <string>

#include "chat/chat_model.hpp"
#include "lockstep/records/dataset.hpp"
#include "support/catch.hpp"

namespace weight_test {

TEST_CASE("an answer with a weight of 0 is read but not learned") {
  const TempFolder folder;
  const std::filesystem::path model = chat_model::write(folder, chat_model::usual_template);
  const lockstep::Tokenizer tokenizer(model);
  const auto read = [&](const std::string& weight) {
    folder.write("a.jsonl", R"({"messages": [{"role": "user", "content": "b", "weight": 0},)"
                            R"({"role": "assistant", "content": "c", "weight": )" +
                                weight + R"(}, {"role": "assistant", "content": "d"}]})");
    const lockstep::Dataset data = lockstep::read_dataset(
        {folder / "a.jsonl"}, {.corpus = {.tokenizer = &tokenizer}, .model = model, .held_out = 0});
    return chat_model::shown(data.train.examples[0]);
  };
  CHECK(read("0") == "u:b<end>|a:c<end>|a:[d<end>]|");
  CHECK(read("1.0") == "u:b<end>|a:[c<end>]|a:[d<end>]|");
  CHECK(read("null") == "u:b<end>|a:[c<end>]|a:[d<end>]|");
  CHECK_THROWS_WITH(read("0.5"), contains("line 1") && contains("\"weight\" must be"));
}

}  // namespace weight_test
