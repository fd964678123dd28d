#include "lockstep/export/export.hpp"

#include <cstddef>
#include <limits>
#include <set>
#include <string>
#include <vector>

#include "data/samples.hpp"
#include "io/runs.hpp"
#include "lockstep/train/open_model.hpp"

namespace export_test {

using namespace lockstep;
using namespace lockstep::testing;
using samples::little_endian;

constexpr LlamaConfig llama{
    .vocabulary = 23, .width = 32, .layers = 1, .heads = 2, .head_width = 4, .inner = 5};
const ExportOptions as_gguf{.format = ExportFormat::gguf};

/// Saves a model in which element i of each parameter is i times `step`.
void save_counting(const Path& folder, const ModelConfig& config, double step = 1) {
  const auto model = make_model(config);
  for (const Parameter& parameter : model->parameters()) {
    Numbers values(parameter.numel());
    for (std::size_t index = 0; index < values.size(); ++index) {
      values[index] = static_cast<double>(index) * step;
    }
    parameter.assign(doubles(parameter.shape(), values));
  }
  save_pretrained(folder, *model);
}

std::string gguf_text(const std::string& text) {
  return little_endian({text.size()}, 8) + text;
}

bool has(const std::string& file, const std::string& bytes) {
  return file.find(bytes) != std::string::npos;
}

std::string floats(const std::vector<float>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
}

TEST_CASE("a folder is exported in 16 bits with its tokenizer, and then keeps that type") {
  const TempFolder folder;
  save_counting(folder / "in", llama);
  folder.write("in/tokenizer.json", samples::TokenizerJson{}.text());
  export_model(open_model(folder / "in"), folder / "half", {.type = ExportType::bf16});
  CHECK(file_bytes(folder / "half/tokenizer.json") == samples::TokenizerJson{}.text());
  CHECK(has(file_bytes(folder / "half/config.json"), R"("dtype": "bfloat16")"));
  const Numbers table = load_pretrained(folder / "half")->parameters().front().to_vector();
  CHECK(Numbers(table.begin() + 255, table.begin() + 260) == Numbers{255, 256, 256, 258, 260});
  CHECK(export_model(open_model(folder / "half"), folder / "again").type == ExportType::bf16);
  CHECK((file_bytes(folder / "again/model.safetensors") ==
         file_bytes(folder / "half/model.safetensors")));
}

TEST_CASE("GGUF has the tokenizer, the template, the end tokens and interleaved rotary pairs") {
  const TempFolder folder;
  LlamaConfig config = llama;
  config.attention_bias = true;
  save_counting(folder / "in", config);
  folder.write("in/tokenizer.json", samples::TokenizerJson{}.text());
  folder.write("in/chat_template.jinja", "{{ messages[0].content }}");
  folder.write("in/generation_config.json", R"({"eos_token_id": [20, 4]})");
  export_model(open_model(folder / "in"), folder / "out.gguf", as_gguf);
  const std::string file = file_bytes(folder / "out.gguf");
  CHECK(file.starts_with("GGUF" + little_endian({3}, 4) + little_endian({16}, 8)));
  const std::string text = little_endian({8}, 4);
  for (const std::string& part :
       {gguf_text("tokenizer.chat_template") + text + gguf_text("{{ messages[0].content }}"),
        gguf_text("tokenizer.ggml.pre") + text + gguf_text("gpt-2"),
        gguf_text("tokenizer.ggml.eos_token_id") + little_endian({4, 20}, 4),
        gguf_text("tokenizer.ggml.eot_token_id") + little_endian({4, 4}, 4),
        gguf_text("<|endoftext|>") + gguf_text("[PAD21]") + gguf_text("[PAD22]"),
        gguf_text("b c") + gguf_text("a b"),
        gguf_text("blk.0.attn_q.weight") + little_endian({2}, 4) + little_endian({32, 8}, 8),
        floats({0, 2, 1, 3, 4, 6, 5, 7}), floats({30, 31, 64, 65})}) {
    CAPTURE(part);
    CHECK(has(file, part));
  }
}

TEST_CASE("GGUF has the named templates, the sampling settings and the end of a turn") {
  const TempFolder folder;
  save_counting(folder / "in", llama);
  folder.write("in/tokenizer.json", samples::TokenizerJson{}.text());
  folder.write("in/tokenizer_config.json",
               R"({"eos_token": "a", "chat_template": [{"name": "tool_use", "template": "T"},)"
               R"({"name": "default", "template": "{{ messages[-1].content }}<|endoftext|>"}]})");
  folder.write("in/generation_config.json",
               R"({"temperature": 0.5, "top_k": 20, "top_p": 0.75, "repetition_penalty": 1.25})");
  export_model(open_model(folder / "in"), folder / "out.gguf", as_gguf);
  const std::string file = file_bytes(folder / "out.gguf");
  const std::string real = little_endian({6}, 4);
  for (const std::string& part :
       {gguf_text("tokenizer.chat_template.tool_use") + little_endian({8}, 4) + gguf_text("T"),
        gguf_text("tokenizer.chat_templates") + little_endian({9, 8, 1, 0}, 4) +
            gguf_text("tool_use"),
        gguf_text("tokenizer.ggml.eot_token_id") + little_endian({4, 20}, 4),
        gguf_text("general.sampling.top_k") + little_endian({5, 20}, 4),
        gguf_text("general.sampling.temp") + real + floats({0.5F}),
        gguf_text("general.sampling.top_p") + real + floats({0.75F}),
        gguf_text("general.sampling.penalty_repeat") + real + floats({1.25F})}) {
    CAPTURE(part);
    CHECK(has(file, part));
  }
}

TEST_CASE("GGUF has GPT-2's matrices transposed") {
  const TempFolder folder;
  save_counting(folder / "in", GPT2Config{256, 4, 2, 1, 1, 3});
  export_model(open_model(folder / "in"), folder / "out.gguf", as_gguf);
  CHECK(has(file_bytes(folder / "out.gguf"), floats({0, 6, 1, 7, 2, 8, 3, 9, 4, 10, 5, 11})));
}

TEST_CASE("a block of q8_0 is multiples of a 127th of its largest value") {
  std::vector<float> values(32, 0);
  CHECK(static_cast<float>(detail::quantize_q8(values.data()).scale) == 0);
  values[0] = -254;
  values[1] = 5;
  values[2] = 2.9F;
  const detail::Q8Block block = detail::quantize_q8(values.data());
  CHECK(static_cast<float>(block.scale) == 2);
  CHECK(std::vector<int>(block.multiples.begin(), block.multiples.begin() + 4) ==
        std::vector{-127, 3, 1, 0});
}

TEST_CASE("an export that fails says why, and leaves nothing") {
  const TempFolder folder;
  save_counting(folder / "large", llama, 1000);
  save_counting(folder / "diverged", llama, std::numeric_limits<double>::infinity());
  save_counting(folder / "erf", GPT2Config{256, 4, 2, 1, 1, 3, 1e-5, Gelu::erf});
  const auto attempt = [&](const char* name, const ExportOptions& options) {
    export_model(open_model(folder / name), folder / "out", options);
  };
  CHECK_THROWS_WITH(attempt("large", {.type = ExportType::f16}), contains("too large for f16"));
  CHECK_THROWS_WITH(attempt("large", {.type = ExportType::q8_0}), contains("for GGUF"));
  CHECK_THROWS_WITH(attempt("diverged", as_gguf), contains("embed_tokens") && contains("diverged"));
  CHECK_THROWS_WITH(attempt("erf", as_gguf), contains("activation_function"));
  CHECK(names_in(folder.path()) == std::set<std::string>{"diverged", "erf", "large"});
}

TEST_CASE("GGUF refuses a SentencePiece vocabulary that llama.cpp would apply differently") {
  const TempFolder folder;
  save_counting(folder / "in", llama);
  const auto attempt = [&](samples::TokenizerJson json) {
    json.pre_tokenizer = R"({"type":"Metaspace","replacement":"▁"})";
    folder.write("in/tokenizer.json", json.text());
    export_model(open_model(folder / "in"), folder / "out.gguf", as_gguf);
  };
  CHECK_THROWS_WITH(attempt({.model = R"("ignore_merges":true)"}), contains("has ignore_merges"));
  if (detail::has_normal_forms) {
    CHECK_THROWS_WITH(attempt({.outer = R"("normalizer":{"type":"NFKC"})"}),
                      contains("no such normalizer"));
  }
}

TEST_CASE("only a model whose tokens are bytes reads text with no tokenizer") {
  const TempFolder folder;
  save_config(folder / "bytes", GPT2Config{.vocabulary = 256}, DType::float32);
  save_config(folder / "words", GPT2Config{}, DType::float32);
  folder.write("released/config.json",
               R"({"model_type": "gpt2", "bos_token_id": null, "eos_token_id": null})");
  CHECK(reads_bytes(folder / "bytes"));
  CHECK(reads_bytes(folder / "released"));
  CHECK_FALSE(reads_bytes(folder / "words"));
  save_byte_tokenizer(folder / "words");
  CHECK(Tokenizer(folder / "words").encode("a\n é") == samples::Ids{97, 10, 32, 0xC3, 0xA9});
  CHECK(Tokenizer(folder / "words").end_tokens().empty());
}

}  // namespace export_test
