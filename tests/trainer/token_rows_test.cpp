#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "chat/chat_model.hpp"
#include "trainer/program.hpp"

namespace token_rows_test {

/// Has a random Llama in base/, whose template ends a turn with <end>, and pairs in pairs.csv.
struct Desk : Workspace {
  Desk(bool tied, const std::string& end_tokens) {
    chat_model::write(*this, chat_model::usual_template);
    write(
        "model/config.json",
        R"({"model_type": "llama", "vocab_size": 260, "hidden_size": 16, "intermediate_size": 16,)"
        R"("num_hidden_layers": 1, "num_attention_heads": 2, "initializer_range": 0.3,)"
        R"("max_position_embeddings": 48, "eos_token_id": )" +
            end_tokens + R"(, "tie_word_embeddings": )" + (tied ? "true}" : "false}"));
    write("pairs.csv", "prompt,completion\nxb,B\nxxc,C\nxxb,B\nxc,C\n");
    json("train --model model --from-scratch --data text.txt --steps 1 --lr 1e-9 --out run");
    json("export --model run --out base");
  }

  /// Gives <s>, the token 256, the row of <end>, the token 258, as if neither was ever seen.
  void untrain(const std::string& tensor) const {
    std::string file = weights("base");
    std::uint64_t header = 0;
    std::memcpy(&header, file.data(), sizeof header);
    const std::size_t start = Json::parse(file.substr(8, header)).at(tensor)["data_offsets"][0];
    constexpr std::size_t row = 16 * sizeof(float);
    char* const table = file.data() + 8 + header + start;
    std::memcpy(table + 256 * row, table + 258 * row, row);
    write("base/model.safetensors", file);
  }

  Json trained_tokens(const std::string& out) const {
    return Json::parse(read(out + "/adapter_config.json")).value("trainable_token_indices", Json());
  }
};

const std::string tune = "train --model base --data pairs.csv --lora 4 --val-fraction 0 --lr 0.01 ";

TEST_CASE("adapters on a base that never learned the end token end their answers") {
  const bool tied = GENERATE(true, false);
  const Desk here(tied, "[257, 258]");
  here.untrain(tied ? "model.embed_tokens.weight" : "lm_head.weight");
  CHECK_THAT(here.run(tune + "--steps 80 --out tuned").err, contains("has not learned <end>"));
  CHECK(here.trained_tokens("tuned") ==
        Json::parse(tied ? "[258]" : R"({"embed_tokens": [258], "lm_head": [258]})"));
  here.json("export --model tuned --out merged");
  for (const char* model : {"tuned", "merged"}) {
    CHECK(here.json(words("chat --prompt xc --tokens 5 --model", model))["completion"] == "C");
  }
  const std::string eval = "eval --data pairs.csv --model ";
  const double loss = here.json(eval + "tuned")["loss"];
  CHECK(here.json(eval + "merged")["loss"].get<double>() == Approx(loss).margin(1e-5));
  here.json("train --model tuned --data pairs.csv --steps 1 --out further");
  CHECK(here.trained_tokens("further") == here.trained_tokens("tuned"));
}

TEST_CASE("a learned end token gets no rows, unless the base does not end with it") {
  const bool is_listed = GENERATE(true, false);
  const Desk here(true, is_listed ? "[257, 258]" : "257");
  if (!is_listed) {  // Text does not need the template, so no run has added its end token.
    REQUIRE_THAT(here.read("base/config.json"), !contains("258"));
  }
  here.json(tune + "--steps 1 --out tuned");
  CHECK(here.trained_tokens("tuned") == (is_listed ? Json() : Json::array({258})));
}

TEST_CASE("a trained row learns at ten times the scheduled rate, and no other row changes") {
  const Desk here(true, "257");
  here.json(tune + "--steps 1 --schedule constant --warmup 4 --out tuned");
  here.json("export --model tuned --out merged");
  const double lr = here.log("tuned").back().at("lr");
  REQUIRE(lr < 0.01);
  const std::vector<float> before = here.tensor("base", "model.embed_tokens.weight");
  const std::vector<float> after = here.tensor("merged", "model.embed_tokens.weight");
  double worst = 0;
  for (std::size_t index = 0; index < before.size(); ++index) {
    const double expected = index / 16 == 258 ? 10 * lr : 0;  // Adam's first step is the rate.
    worst = std::max(worst, std::abs(std::abs(after[index] - before[index]) - expected));
  }
  CHECK(worst < lr / 100);
}

TEST_CASE("trained rows have the same bits on any layout, and hold the bytes that were planned") {
  const bool tied = GENERATE(true, false);
  const Desk here(tied, "257");
  const std::string run = tune + "--steps 4 --batch 4 --micro-batch 1 " +
                          GENERATE(as<std::string>(), "--base-type q4 ", "--precision bf16 ");
  const auto adapter = [&](const std::string& out) {
    return here.read(out + "/adapter_model.safetensors");
  };
  here.json(run + "--out one");
  REQUIRE_THAT(adapter("one").substr(0, 4096), contains("trainable_tokens_delta"));
  int number = 0;
  for (const std::string& layout :
       {placed(2, 2) + "--recompute", placed(3, 3), placed(4, 1) + "--pipeline 2"}) {
    const std::string out = "other" + to_string(++number);
    const Json ranks = here.json(words(run, layout, "--out", out)).at("ranks");
    CHECK((adapter(out) == adapter("one")));
    const Json planned = here.json(words("plan", run.substr(5), layout)).at("ranks");
    for (const char* bytes : {"params", "grads", "optimizer"}) {
      CHECK(ranks.back().at(bytes) == planned.back().at(bytes));
    }
  }
  here.json(run + placed(2, 3) + "--stop-after 2 --out parts");
  const Json stopped = here.json("eval --data pairs.csv --model parts");
  std::filesystem::remove(here / "parts/adapter_model.safetensors");  // The checkpoint has them.
  CHECK(here.json("eval --data pairs.csv --model parts") == stopped);
  here.json("train --resume --out parts");
  CHECK((adapter("parts") == adapter("one")));
}

}  // namespace token_rows_test
