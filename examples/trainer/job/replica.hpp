#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "lockstep/dist/sharded_model.hpp"
#include "lockstep/train/validation.hpp"
#include "trainer/job/job.hpp"

namespace lockstep::trainer {

/// One rank's model, split and sharded as the job says. Every rank must make one.
class Replica {
 public:
  /// Without `read_weights` they are new, as before a resume.
  Replica(const Job& job, Ranks ranks, bool read_weights = true);

  Module& module() const { return *model_; }

  /// The same, for a job of that kind.
  LanguageModel& model() const { return dynamic_cast<LanguageModel&>(*model_); }
  Classifier& classifier() const { return dynamic_cast<Classifier&>(*model_); }

  /// Null if nothing is trained.
  Optimizer* optimizer() const { return optimizer_.get(); }

  /// A teacher's weights count among the parameters.
  MemoryBytes memory_bytes() const;

  /// Null without one. It is sharded as the model is.
  LanguageModel* teacher() const { return teacher_.get(); }

 private:
  std::unique_ptr<LanguageModel> teacher_;
  std::unique_ptr<Module> model_;
  // One of these keeps the model sharded. An optimizer that shards it can cut the shards to suit
  // its own state.
  std::unique_ptr<Optimizer> optimizer_;
  std::optional<ShardedModel> sharded_;
  std::optional<ShardedModel> sharded_teacher_;
};

/// For one `held_out_loss` that a signal stops, and whose progress the first rank draws. If they
/// are used again, they draw nothing.
HeldOutOptions watched(const Job& job, const Ranks& ranks, std::size_t most_batches = 0);

/// The loss over all the job's held-out data, with its progress shown. Every rank must call it.
/// A classifier's has its confusions. Returns nothing if a signal stopped it.
std::optional<HeldOutLoss> evaluate_job(const Job& job, const Task& held_out, Module& model,
                                        const Ranks& ranks);

}  // namespace lockstep::trainer
