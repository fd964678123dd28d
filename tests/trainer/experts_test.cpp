#include <nlohmann/json.hpp>

#include "trainer/program.hpp"

namespace experts_test {

const std::string sparse_run =
    "train --model base --data text.txt --context 8 --batch 6 --micro-batch 2 --steps 4 "
    "--eval-every 2 ";

void write_sparse_base(const Workspace& here) {
  here.write("shape/config.json", R"({"model_type": "granitemoe", "vocab_size": 256,
      "hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2,
      "num_local_experts": 6, "max_position_embeddings": 64})");
  here.json("train --model shape --from-scratch --data text.txt --context 8 --steps 1 --out base");
}

TEST_CASE("a run with experts resumes on other expert ranks, to the same model") {
  const Workspace here;
  write_sparse_base(here);
  for (const std::string recipe : {"", "--lora 2 --lora-targets experts,q_proj --base-type q8 "}) {
    const std::string weights =
        recipe.empty() ? "/model.safetensors" : "/adapter_model.safetensors";
    const Json alone = here.json(sparse_run + recipe + "--out alone --overwrite");
    here.json(sparse_run + recipe + placed(2, 0) +
              "--expert-ranks 2 --stop-after 3 --out run --overwrite");
    const Json divided = here.json("train --resume --out run --expert-ranks 3" + placed(6, 2));
    CHECK((here.read("run" + weights) == here.read("alone" + weights)));
    CHECK(divided["val_loss"] == alone["val_loss"]);
  }
}

TEST_CASE("expert ranks that do not suit the layout or the model are refused") {
  const Workspace here;
  write_sparse_base(here);
  here.refuses(sparse_run + "--expert-ranks 2", 2, {"must divide", "which is 1"});
  here.refuses(sparse_run + "--expert-ranks 2 --world 2 --islands 2", 2, {"cannot go with"});
  here.refuses(sparse_run + "--expert-ranks 7 --world 7", 2, {"--expert-ranks", "the 6 experts"});
  here.refuses(small_run + "--expert-ranks 2 --world 2", 2, {"--expert-ranks", "no experts"});
}

}  // namespace experts_test
