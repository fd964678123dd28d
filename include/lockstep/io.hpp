#pragma once

// Model folders, checkpoints, tokenizers and data files. Needs the target lockstep::io.

#include "lockstep/data/corpus.hpp"
#include "lockstep/data/token_file.hpp"
#include "lockstep/data/tokenizer.hpp"
#include "lockstep/io/adapters.hpp"
#include "lockstep/io/checkpoint.hpp"
#include "lockstep/io/hugging_face/byte_tokenizer.hpp"
#include "lockstep/io/hugging_face/family_fields.hpp"
#include "lockstep/io/hugging_face/pretrained.hpp"
#include "lockstep/io/output.hpp"
#include "lockstep/io/weights.hpp"
