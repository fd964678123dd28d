// A unit of the library lockstep::compiled.

#define LOCKSTEP_COMPILED 1

#include "lockstep/export/export.ipp"
#include "lockstep/export/gguf_file.ipp"
#include "lockstep/export/modelfile.ipp"
