#include "lockstep/train/open_model.hpp"

#include <chrono>
#include <filesystem>
#include <fstream>
#include <memory>

#include "models/small_models.hpp"
#include "support/catch.hpp"
#include "support/temp_folder.hpp"

namespace lockstep::testing::open_model_test {

TEST_CASE("every model built from one source has one version of the weights, or is an error") {
  const TempFolder folder;
  const auto first_weight = [](const Module& model) {
    return model.parameters().front().copy(DType::float32).to_vector();
  };
  const std::unique_ptr<LanguageModel> old = small_model(1);
  const Llama fresh(small_llama);
  save_pretrained(folder.path(), *old);
  const ModelSource before = open_model(folder.path());
  save_pretrained(folder.path(), fresh);
  CHECK(first_weight(*before.build()) == first_weight(*old));

  const std::filesystem::path file = folder / "model.safetensors";
  std::filesystem::last_write_time(file,
                                   std::filesystem::last_write_time(file) - std::chrono::hours(1));
  const ModelSource after = open_model(folder.path());
  CHECK(first_weight(*after.build()) == first_weight(fresh));
  std::fstream(file).seekp(-1, std::ios::end).put('x');  // In place, as cp writes.
  CHECK_THROWS_WITH(first_weight(*after.build()), contains("rewritten while it was being read"));
}

}  // namespace lockstep::testing::open_model_test
