#pragma once

#include <algorithm>
#include <array>
#include <sstream>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/core/light/lookup.hpp"
#include "lockstep/dist/detail/buffers.hpp"
#include "lockstep/dist/detail/channel.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE ReplicatedBuffers::ReplicatedBuffers(const LightVector<Named<Module*>>& modules,
                                                     Group& group, Group& all)
    : group_(group) {
  for (const auto& [path, module] : modules) {
    for (auto& [name, tensor] : ModuleAccess::own_buffers(*module)) {
      const std::string full_name = path.empty() ? name : concat(path, '.', name);
      all.broadcast(Access::bytes(tensor), tensor.numel(), tensor.dtype(), 0, full_name, caller());
      entries_.push_back({full_name, &tensor, tensor.detach(), tensor.detach()});
    }
  }
  settle();
}

LOCKSTEP_INLINE std::vector<std::size_t> ReplicatedBuffers::written() {
  if (entries_.empty() || group_.size() == 1 || dry_run()) {
    return {};
  }
  std::vector<std::int64_t> flags;
  for (const Entry& entry : entries_) {
    const Values& values = Access::values(*entry.tensor);
    const bool same =
        &values == &Access::values(entry.known) && values.version.value() == entry.version;
    flags.push_back(same ? 0 : 1);
  }
  group_.all_reduce_control(flags, Op::max, "which buffers have changed", caller());
  std::vector<std::size_t> found;
  for (std::size_t index = 0; index < flags.size(); ++index) {
    if (flags[index] != 0) {
      found.push_back(index);
    }
  }
  return found;
}

LOCKSTEP_INLINE void ReplicatedBuffers::fetch_written(std::size_t root) {
  for (const std::size_t index : written()) {
    Entry& entry = entries_[index];
    entry.fetched = group_.rank() == root ? entry.tensor->copy() : Tensor();
    broadcast(entry.fetched, root, entry.name);
  }
}

LOCKSTEP_INLINE void ReplicatedBuffers::accept() {
  for (Entry& entry : entries_) {
    const Tensor values = std::exchange(entry.fetched, {});
    if (!values.defined()) {
      continue;
    }
    // What forward assigned to a buffer may be a view of something else, such as the data.
    if (&Access::values(*entry.tensor) == &Access::values(entry.original) &&
        values.shape() == entry.tensor->shape() && values.dtype() == entry.tensor->dtype()) {
      convert(Access::bytes(values), values.dtype(), Access::bytes(*entry.tensor), values.dtype(),
              values.numel());
      Access::values(*entry.tensor).version.bump();
    } else {
      *entry.tensor = values;
    }
  }
}

LOCKSTEP_INLINE void ReplicatedBuffers::settle() {
  accept();
  for (Entry& entry : entries_) {
    Access::values(entry.known).update_queue = nullptr;
    entry.known = entry.tensor->detach();
    entry.version = Access::values(entry.known).version.value();
    Access::values(entry.known).update_queue = &buffer_queue();
  }
}

LOCKSTEP_INLINE void ReplicatedBuffers::synchronise() {
  if (!entries_.empty()) {
    std::vector<double> updates = take_updates();
    fetch_written(0);
    accept();
    apply_in_order(all_gather(updates));
    settle();
  }
}

LOCKSTEP_INLINE void ReplicatedBuffers::detach() {
  buffer_queue().updates.erase_if([&](const BufferUpdate& update) {
    const bool mine = any_where(entries_, [&](const Entry& entry) {
      return &Access::values(entry.known) == &Access::values(update.buffer);
    });
    if (mine) {
      update.apply();
    }
    return mine;
  });
  for (const Entry& entry : std::exchange(entries_, {})) {
    Access::values(entry.known).update_queue = nullptr;
  }
}

LOCKSTEP_INLINE void ReplicatedBuffers::broadcast(Tensor& tensor, std::size_t root,
                                                  const std::string& name) {
  std::string header;
  if (group_.rank() == root) {
    header = std::to_string(static_cast<int>(tensor.dtype()));
    for (const std::size_t size : tensor.shape()) {
      header += " " + std::to_string(size);
    }
  }
  group_.broadcast_control(header, root, name, caller());
  if (group_.rank() != root) {
    std::istringstream words(header);
    int dtype = 0;
    words >> dtype;
    Shape shape;
    for (std::size_t size = 0; words >> size;) {
      shape.push_back(size);
    }
    tensor = Tensor::empty(shape, static_cast<DType>(dtype));
  }
  group_.broadcast(Access::bytes(tensor), tensor.numel(), tensor.dtype(), root, name, caller());
}

LOCKSTEP_INLINE std::vector<double> ReplicatedBuffers::take_updates() const {
  PointerMap<std::size_t> numbers;
  for (std::size_t index = 0; index < entries_.size(); ++index) {
    numbers.get_or_add(&Access::values(*entries_[index].tensor), index) = index;
  }
  std::vector<double> packed;
  buffer_queue().updates.erase_if([&](const BufferUpdate& update) {
    const std::size_t* const found = numbers.find(&Access::values(update.buffer));
    if (found == nullptr) {
      return false;
    }
    const Tensor& whole = *entries_[*found].tensor;
    const auto offset =
        static_cast<std::size_t>(Access::bytes(update.buffer) - Access::bytes(whole));
    for (const std::size_t number :
         {update.micro_batch, *found, offset / size_of(whole.dtype()), update.term.size()}) {
      packed.push_back(static_cast<double>(number));
    }
    packed.push_back(update.keep);
    packed.insert(packed.end(), update.term.begin(), update.term.end());
    return true;
  });
  return packed;
}

LOCKSTEP_INLINE std::vector<double> ReplicatedBuffers::all_gather(const std::vector<double>& mine) {
  const std::string label = "the updates of the buffers";
  std::vector<std::int64_t> sizes(group_.size(), 0);
  sizes[group_.rank()] = std::ssize(mine);
  group_.all_reduce_control(sizes, Op::sum, label, caller());
  std::vector<Range> bounds;
  std::size_t total = 0;
  for (const std::int64_t size : sizes) {
    bounds.push_back({total, total + static_cast<std::size_t>(size)});
    total = bounds.back().end;
  }
  std::vector<double> all(total);
  if (total > 0) {
    double* place = all.data() + bounds[group_.rank()].begin;
    std::copy(mine.begin(), mine.end(), place);
    group_.all_gather(std::array{Group::Gathered{place, all.data(), bounds}}, DType::float64, label,
                      caller());
  }
  return all;
}

LOCKSTEP_INLINE void ReplicatedBuffers::apply_in_order(const std::vector<double>& packed) const {
  LightVector<BufferUpdate> updates;
  std::vector<std::size_t> micro_batches;
  for (const double* next = packed.data(); next != packed.data() + packed.size();) {
    const auto field = [&](Field name) { return static_cast<std::size_t>(next[name]); };
    const Tensor& whole = *entries_.at(field(buffer)).tensor;
    const double* end = next + fields + field(count);
    micro_batches.push_back(field(micro_batch));
    updates.push_back({Access::view(whole, field(first), {field(count)}),
                       field(micro_batch),
                       next[keep],
                       {next + fields, end}});
    next = end;
  }
  for (const std::size_t index : argsort(micro_batches)) {
    updates[index].apply();
  }
}

}  // namespace lockstep::detail
