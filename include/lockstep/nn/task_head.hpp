#pragma once

#include "lockstep/nn/layers.hpp"

namespace lockstep::detail {

/// A layer of a head that the base model may lack, as in PEFT's modules_to_save. It gets no
/// adapter and is never quantized. It is trained whole beside the adapters, and saved with them.
class TaskHead : public Linear {
 public:
  using Linear::Linear;
};

inline bool is_task_head(const Linear& layer) {
  return dynamic_cast<const TaskHead*>(&layer) != nullptr;
}

}  // namespace lockstep::detail
