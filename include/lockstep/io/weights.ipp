#pragma once

#include <algorithm>
#include <cstring>
#include <exception>
#include <span>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/data/files.hpp"
#include "lockstep/data/utf8.hpp"
#include "lockstep/dist/detail/registry.hpp"
#include "lockstep/io/weights.hpp"
#include "lockstep/optim/placement.hpp"

namespace lockstep {

namespace detail {

/// Gives rank 0 the elements `range`. Without shared files the ranks are probably far apart, so
/// each sends only what rank 0 lacks, in place of an all-gather.
inline void collect_elements(const Parameter& parameter, Range range, std::byte* out) {
  const std::shared_ptr<ShardState> sharded = shard_state_of(parameter);
  if (!sharded || sharded->groups().all->shared_files() || packing_of(parameter).packed()) {
    assemble_elements(parameter, range, out);
    return;
  }
  Group& all = *sharded->groups().all;
  const std::string label = "a copy of " + parameter.name();
  const DType dtype = parameter.dtype();
  const Piece piece = widest_piece_of(parameter);
  const bool supplies =
      piece.counted && (!piece.replicated || sharded->groups().shards->rank() == 0);
  const Range mine = supplies ? within(piece.range, range) : Range{};  // Counted from `out`.
  std::vector<std::int64_t> bounds(2 * all.size());
  bounds[2 * all.rank()] = static_cast<std::int64_t>(mine.begin);
  bounds[2 * all.rank() + 1] = static_cast<std::int64_t>(mine.size());
  all.all_reduce_control(bounds, Op::sum, label, caller());
  if (!mine.empty()) {
    void* place = element_at(out, mine.begin, dtype);
    (piece.weights + (range.begin + mine.begin - piece.range.begin)).read(place, mine.size());
    if (all.rank() != 0) {
      all.send(place, mine.size(), dtype, 0, label, caller());
    }
  }
  for (std::size_t from = 1; all.rank() == 0 && from < all.size(); ++from) {
    if (const auto count = static_cast<std::size_t>(bounds[2 * from + 1]); count > 0) {
      all.receive(element_at(out, static_cast<std::size_t>(bounds[2 * from]), dtype), count, dtype,
                  from, label, caller());
    }
  }
}

/// Writes the elements `range` of the parameter that was cut into `slices`.
inline void join_slices(const std::vector<Parameter>& slices, Range range, std::byte* out) {
  for (const Parameter& slice : slices) {
    const SliceOf& place = *state_of(slice).slice;
    const Range needed{place.count_before(range.begin), place.count_before(range.end)};
    if (needed.empty()) {
      continue;
    }
    const std::size_t width = size_of(slice.dtype());
    const Scratch<std::byte> values(needed.size() * width);
    collect_elements(slice, needed, values.data());
    place.for_each_run(needed, [&](Range in_slice, Range in_whole) {
      std::memcpy(out + (in_whole.begin - range.begin) * width,
                  values.data() + (in_slice.begin - needed.begin) * width, in_slice.size() * width);
    });
  }
}

LOCKSTEP_INLINE void sort_for_alignment(std::vector<Exported>& tensors) {
  std::sort(tensors.begin(), tensors.end(), [](const Exported& left, const Exported& right) {
    return std::pair(size_of(right.spec.dtype), left.spec.name) <
           std::pair(size_of(left.spec.dtype), right.spec.name);
  });
}

LOCKSTEP_INLINE std::vector<Exported> exported_tensors(const Module& model) {
  const auto from_memory = [](const Tensor& tensor, Range range, std::byte* out) {
    (address_of(tensor) + range.begin).read(out, range.size());
  };
  std::vector<Exported> tensors;
  std::map<std::string, std::vector<Parameter>> split;
  for (const Named<Parameter>& entry : model.named_parameters()) {
    if (const std::optional<SliceOf>& slice = state_of(entry.value).slice) {
      split[name_of_whole(entry.name, *slice)].push_back(entry.value);
      continue;
    }
    tensors.push_back({{entry.name, entry.value.dtype(), entry.value.shape()},
                       std::bind_front(collect_elements, entry.value)});
  }
  for (const auto& [name, slices] : split) {
    tensors.push_back({{name, slices[0].dtype(), state_of(slices[0]).slice->whole},
                       std::bind_front(join_slices, slices)});
  }
  for (const Named<Tensor>& entry : model.named_buffers()) {
    tensors.push_back({{entry.name, entry.value.dtype(), entry.value.shape()},
                       std::bind_front(from_memory, entry.value)});
  }
  sort_for_alignment(tensors);
  return tensors;
}

LOCKSTEP_INLINE void export_tensors(const std::filesystem::path& file,
                                    const std::vector<Exported>& tensors, const CollectiveIo& io,
                                    const Restore& restore) {
  const Scratch<std::byte> buffer(file_window_bytes);
  const auto each_window = [&](const std::vector<Exported>& some,
                               FunctionRef<std::span<std::byte>> use) {
    for (const Exported& tensor : some) {
      const std::size_t width = size_of(tensor.spec.dtype);
      for_each_window({0, tensor.spec.bytes() / width}, file_window_bytes / width,
                      [&](Range window) {
                        tensor.fill(window, buffer.data());
                        use(buffer.span().first(window.size() * width));
                      });
    }
  };
  std::optional<SafetensorsWriter> writer;
  const auto append = [&](std::span<std::byte> bytes) { writer->append(bytes); };
  CarriedTensors carried;
  io.first([&] {
    std::vector<TensorSpec> specs = specs_of(tensors);
    carried = restore ? restore(specs) : CarriedTensors();
    const std::vector<TensorSpec> before = specs_of(carried.before);
    const std::vector<TensorSpec> after = specs_of(carried.after);
    specs.insert(specs.begin(), before.begin(), before.end());
    specs.insert(specs.end(), after.begin(), after.end());
    make_folder(file.parent_path());
    writer.emplace(file, specs);
    each_window(carried.before, append);
  });
  each_window(tensors, [&](std::span<std::byte> bytes) { io.first([&] { append(bytes); }); });
  io.first([&] {
    each_window(carried.after, append);
    writer->commit();
  });
}

LOCKSTEP_INLINE WeightImport::WeightImport(std::shared_ptr<const SafetensorsReader> reader,
                                           const Rename& rename)
    : reader_(std::move(reader)) {
  for (const auto& entry : reader_->tensors()) {
    const std::optional<std::string> name = rename(entry.first);
    if (name && !unclaimed_.emplace(*name, entry.first).second) {
      fail(reader_->name(), " has tensor ", excerpt(*name), " twice: as ",
           excerpt(unclaimed_[*name]), " and as ", excerpt(entry.first));
    }
  }
}

LOCKSTEP_INLINE void WeightImport::load_into(Module& model) {
  std::map<const ParameterState*, std::vector<std::string>> names;
  collect_names(model, "", names);
  std::vector<TensorSpec> specs;
  for (const Parameter& parameter : model.parameters()) {
    specs.push_back({names[&state_of(parameter)].front(), parameter.dtype(), parameter.shape()});
  }
  stacked_ = stacked_parts(specs);
  std::erase_if(stacked_, [&](const auto& entry) { return unclaimed_.contains(entry.first); });
  std::vector<std::pair<Parameter, std::vector<StoredPart>>> stored_names;
  for (const Parameter& parameter : model.parameters()) {
    stored_names.emplace_back(parameter, claim(parameter, names[&state_of(parameter)]));
  }
  std::vector<std::pair<Tensor, Tensor>> buffers;
  for (const Named<Tensor>& entry : model.named_buffers()) {
    const Tensor values = Tensor::empty(entry.value.shape(), entry.value.dtype());
    loader(claim(values, {entry.name}))({0, values.numel()}, values.dtype(), Access::bytes(values));
    buffers.emplace_back(entry.value, values);
  }
  for (const auto& entry : stacked_) {
    unclaimed_.erase(entry.second.name);
  }
  if (!unclaimed_.empty()) {
    const std::string& stored = unclaimed_.begin()->second;
    fail(reader_->file_of(stored), " has the unexpected tensor ", excerpt(stored),
         unclaimed_.size() > 1 ? concat(" and ", unclaimed_.size() - 1, " more") : "",
         ", for which the model has no place");
  }
  for (const auto& [parameter, stored] : stored_names) {
    load_lazily(parameter, loader(stored), origin_of(stored.front()));
  }
  for (const auto& [buffer, values] : buffers) {
    address_of(buffer).write(Access::bytes(values), values.numel());
  }
}

LOCKSTEP_INLINE void WeightImport::collect_names(
    const Module& module, const std::string& prefix,
    std::map<const ParameterState*, std::vector<std::string>>& names) {
  for (const Named<Parameter>& entry : ModuleAccess::own_parameters(module)) {
    if (entry.value.defined()) {
      names[&state_of(entry.value)].push_back(prefix + entry.name);
    }
  }
  for (const auto& child : ModuleAccess::children(module)) {
    collect_names(*child.value, child.name.empty() ? prefix : prefix + child.name + ".", names);
  }
}

LOCKSTEP_INLINE std::vector<StoredPart> WeightImport::claim(const Tensor& tensor,
                                                            const std::vector<std::string>& names) {
  std::vector<StoredPart> found;
  for (const std::string& name : names) {
    if (auto entry = unclaimed_.extract(name); !entry.empty()) {
      found.push_back({std::move(entry.mapped()), tensor.shape()});
    } else if (stacked_.contains(name) && unclaimed_.contains(stacked_[name].name)) {
      found.emplace_back(stacked_[name]).name = unclaimed_[stacked_[name].name];
    }
  }
  for (const StoredPart& part : found) {
    part.require_in(*reader_);
    reader_->read(part.name, {}, tensor.dtype(), {});  // Refuses a type that does not convert.
  }
  if (found.empty()) {
    fail(reader_->name(), " is missing tensor ", names.front(), ", of shape ",
         describe(tensor.shape()));
  }
  return found;
}

LOCKSTEP_INLINE std::uint64_t WeightImport::origin_of(const StoredPart& stored) const {
  return hash_text(concat(stored.name, ' ', stored.begin, ' ', reader_->version()));
}

LOCKSTEP_INLINE Loader WeightImport::loader(std::vector<StoredPart> copies) const {
  return [reader = reader_, copies = std::move(copies)](Range range, DType dtype, void* out) {
    const std::span bytes(static_cast<std::byte*>(out), range.size() * size_of(dtype));
    copies.front().read(*reader, range, dtype, bytes.data());
    for (std::size_t copy = 1; copy < copies.size(); ++copy) {
      std::vector<std::byte> other;
      for_each_window(range, file_window_bytes / size_of(dtype), [&](Range window) {
        other.resize(window.size() * size_of(dtype));
        copies[copy].read(*reader, window, dtype, other.data());
        const std::byte* first = bytes.data() + (window.begin - range.begin) * size_of(dtype);
        if (std::memcmp(first, other.data(), other.size()) != 0) {
          fail(reader->file_of(copies[copy].name), ": tensors ", copies.front().name, " and ",
               copies[copy].name, " differ, but the model ties them");
        }
      });
    }
  };
}

}  // namespace detail

LOCKSTEP_INLINE void save_weights(const std::filesystem::path& file, const Module& model,
                                  detail::Where where) {
  const detail::Caller caller(where);
  detail::export_tensors(file, detail::exported_tensors(model),
                         detail::CollectiveIo(model, "save_weights"));
}

LOCKSTEP_INLINE void load_weights(const std::filesystem::path& path, Module& model) {
  detail::WeightImport(std::make_shared<const detail::SafetensorsReader>(path),
                       [](const std::string& name) { return name; })
      .load_into(model);
  if (const auto adapters = detail::adapter_setup(model)) {
    adapters->base.note_new_values();
    adapters->files = nullptr;
  }
}

}  // namespace lockstep
