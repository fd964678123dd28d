#include "trainer/job/classifier_job.hpp"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "lockstep/train/classification.hpp"
#include "trainer/job/defaults.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {
namespace {

/// 3e-4 suits MiniLM-L6. A wider or deeper encoder needs less: BERT-base gets about 5e-5, which is
/// the most that its paper tries.
double encoder_rate(const ModelSizes& sizes) {
  const double narrowness = 384 / static_cast<double>(sizes.width);
  const double factor = narrowness * narrowness * std::sqrt(6 / static_cast<double>(sizes.layers));
  return std::round(30 * std::clamp(factor, 1.0 / 15, 1.0)) / 1e5;
}

}  // namespace

void settle_classifier(Job& job, bool trains) {
  Settings& settings = job.settings;
  const ModelSource& model = job.model;
  DatasetOptions& reading = settings.reading;
  if (!model.is_encoder() && model.labels.empty() && !reading.columns.has_labels()) {
    return;
  }
  if (!trains && model.labels.empty()) {
    refuse_call(model.name, model.is_encoder() ? " is an encoder that" : "",
                " has no labels yet. Make it a classifier first, with train and --label-column");
  }
  if (trains && (settings.data.empty() || !settings.gave("model"))) {
    refuse_call(settings.data.empty() ? "--data" : "--model", " is missing. A classifier needs ",
                "labelled texts, and a model such as sentence-transformers/all-MiniLM-L6-v2");
  }
  if (settings.layout.pipeline > 1 || settings.layout.slice_count() > 1) {
    refuse_call("--pipeline, --tensor and --slices cannot divide a classifier. Use --zero");
  }
  for (const char* flag : {"system", "chat-template", "train-on", "generate"}) {
    if (settings.gave(flag)) {
      refuse_call("--", flag, " is for conversations, but a classifier reads labelled texts");
    }
  }
  reading.columns.labelled = true;
  reading.labels = model.labels;
  reading.only_known_labels = !trains;
  reading.for_encoder = model.is_encoder();
  settings.build.labels = model.labels.empty() ? std::vector<std::string>{"0", "1"} : model.labels;
}

void cut_labelled_texts(Job& job) {
  Settings& settings = job.settings;
  const ModelSource& model = job.model;
  settings.build.labels = job.data.labels;
  if (!model.labels.empty() && model.labels != job.data.labels) {
    note("The data has other labels than ", model.name, ", so its last layer starts anew");
  }
  const std::size_t texts = job.data.train.examples.size();
  default_conversations(settings, model, texts < 500 ? 8 : texts < 4000 ? 16 : 32);
  share_among_hosts(settings);
  job.batches =
      std::make_shared<Classification>(job.data.train.examples, packing_options(settings));
  if (settings.loop.steps == 0 && !settings.epochs) {
    settings.epochs = 5;
  }
  default_length(settings, *job.batches, true);
  default_optimizer(job);
  if (model.is_encoder() && !model.weights.empty() && is_adam(settings) && !settings.adapts() &&
      !settings.gave("lr")) {
    const double rate = encoder_rate(sizes_of(model.config));
    settings.optimizer.lr = settings.schedule.lr = rate;
    settings.schedule.min_lr = settings.gave("min-lr") ? settings.schedule.min_lr : rate / 10;
  }
}

void require_language_model(const ModelSource& model, std::string_view command) {
  if (model.is_encoder() || !model.labels.empty()) {
    refuse_call(model.name, model.labels.empty() ? " is an encoder" : " is a classifier", ", but ",
                command, " needs a model that writes text. To label texts, use predict");
  }
}

}  // namespace lockstep::trainer
