#include "libtorch.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "calls.h"
#include "gpu.h"
#include "inputs.h"
#include "journal.h"
#include "operators.h"
#include "recording.h"
#include "system.h"
#include "windows.h"

namespace wf::libtorch {
namespace {

// What follows mirrors ATen/record_function.h, as the collector is built without PyTorch.

// at::ObserverContext, which PyTorch deletes after the end callback.
struct Annotation {
  uint64_t span;
  bool owns_launches;
  virtual ~Annotation() = default;
  static void* operator new(size_t size) noexcept { return malloc(size); }
  static void operator delete(void* memory) { free(memory); }
};

// Its destructor has it returned as a std::unique_ptr is.
struct Context {
  Annotation* annotation = nullptr;
  ~Context() {}
};

enum Scope { kFunction = 0, kBackward = 1, kUser = 7, kScopes = 10 };

struct Callback {
  Context (*start)(const void* record);
  void (*end)(const void* record, Annotation* annotation);
  double sampling_probability;
  bool scopes[kScopes];
  bool needs_inputs;
  bool zeros[29];  // Its other flags, and room for it to grow.
};

#define WF_TORCH_FUNCTIONS(X)                                                                    \
  X(add, "_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE", uint64_t, Callback)           \
  X(add_here, "_ZN2at22addThreadLocalCallbackENS_22RecordFunctionCallbackE", uint64_t, Callback) \
  X(remove, "_ZN2at14removeCallbackEm", void, uint64_t)                                          \
  X(name, "_ZNK2at14RecordFunction4nameEv", const char*, const void*)                            \
  X(is_async, "_ZNK2at14RecordFunction7isAsyncEv", bool, const void*)                            \
  X(thread, "_ZN2at14RecordFunction15currentThreadIdEv", uint64_t, )                             \
  X(next_number, "_ZN2at15sequence_number4peekEv", uint64_t, )

struct {
#define WF_DECLARE(name, symbol, Result, ...) Result (*name)(__VA_ARGS__);
  WF_TORCH_FUNCTIONS(WF_DECLARE)
#undef WF_DECLARE
} torch;

constexpr char kLoading[] = "enumerate(DataLoader)";

// Where a backward RecordFunction says which node it is; 0 if that is not known.
int64_t thread_offset, number_offset;
uint64_t handles[3];
std::atomic<bool> was_reached;
bool is_forked;

Callback callback_for(Scope scope, Context (*start)(const void*),
                      void (*end)(const void*, Annotation*)) {
  Callback callback{start, end, 1.0, {}, scope == kFunction, {}};
  callback.scopes[scope] = true;
  return callback;
}

// A process that has not started CUDA, such as a data loader's worker, does no more than this.
bool is_wanted(const void* record) {
  return gpu::is_attached() && !windows::is_resting() && !torch.is_async(record);
}

Context on_operator(const void* record) {
  if (is_wanted(record)) operators::begin(record, torch.name(record), {0, torch.next_number()});
  return {};
}

Context on_backward(const void* record) {
  auto word = [record](int64_t offset) {
    return *reinterpret_cast<const uint64_t*>(static_cast<const char*>(record) + offset);
  };
  forwards::Node node{};
  if (number_offset) node = {word(thread_offset), word(number_offset)};
  if (is_wanted(record)) operators::begin_backward(record, torch.name(record), node);
  return {};
}

void on_end(const void* record, Annotation*) {
  operators::end(record, {torch.thread(), torch.next_number()});
}

Context on_annotation(const void* record) {
  // A pool's workers, such as Inductor's, are killed in the end, and each would count as a loss.
  if (is_forked && !recording::is_open()) return {};
  Annotation* annotation = recording::ready() ? new Annotation : nullptr;
  if (!annotation) return {};
  annotation->owns_launches = !torch.is_async(record);
  const char* name = torch.name(record);
  // A thread that loads batches ahead does so during a backward pass, and is not its caller.
  bool loads = strncmp(name, kLoading, sizeof kLoading - 1) == 0;
  Text attributes = loads && gpu::is_attached() ? operators::describe_line() : Text();
  annotation->span = spans::begin_annotation(name, attributes, annotation->owns_launches, !loads);
  return {annotation};
}

void on_annotation_end(const void*, Annotation* annotation) {
  if (!annotation) return;
  annotation->owns_launches ? spans::end_annotation(annotation->span)
                            : spans::end(annotation->span);
}

using Look = void (*)(int scope, const char* name, const void* record);
Look look;

template <Scope kScope>
Context on_test(const void* record) {
  look(kScope, torch.name(record), record);
  return {};
}

void in_forked_child() {
  is_forked = true;
  sites::abandon();
  forwards::abandon();
}

// Tells `warpforge run` that it need not say that no process imported PyTorch.
void note_reached() {
  const char* marker = getenv("WARPFORGE_TORCH");
  int file = marker && !was_reached.exchange(true)
                 ? open(marker, O_WRONLY | O_CREAT | O_CLOEXEC, 0666)
                 : -1;
  if (file >= 0) close(file);
}

}  // namespace

void check_was_reached() {
  // Inductor replaces PYTHONPATH for its compiling process, which starts CUDA and launches nothing.
  if (was_reached || !getenv("WARPFORGE_TORCH") || !calls::tally().launches) return;
  if (!dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD)) return;
  note_reached();
  journal::lose_aloud(
      "no_attribution",
      "a process's GPU work has no operators: --torch needs a Python that reads "
      "PYTHONPATH, so start it without -I, -E or -S, and only add to that variable");
}

// What follows is for _capture/pytorch.

// Returns the symbol that is missing, or null.
WF_EXPORT const char* wf_torch_find() {
  recording::join_from_environment();
  was_reached = false;
  note_reached();
  void* library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  if (!library) return "libtorch_cpu.so";
#define WF_FIND(name, symbol, ...) \
  if (!find_symbol(library, symbol, torch.name)) return symbol;
  WF_TORCH_FUNCTIONS(WF_FIND)
#undef WF_FIND
  return nullptr;
}

// Shows `given` each RecordFunction of this thread, which is the self-test's, until the thread
// ends. Returns PyTorch's number for the thread.
WF_EXPORT uint64_t wf_torch_show(Look given) {
  look = given;
  torch.add_here(callback_for(kFunction, on_test<kFunction>, nullptr));
  torch.add_here(callback_for(kBackward, on_test<kBackward>, nullptr));
  torch.add_here(callback_for(kUser, on_test<kUser>, nullptr));
  return torch.thread();
}

// Called with the GIL. `frames` is null if they cannot be read.
WF_EXPORT void wf_torch_start(const inputs::Layout* inputs, int64_t thread, int64_t number,
                              const frames::Layout* frames, void* describe) {
  static bool has_fork_handler;
  if (operators::are_on()) return;
  if (!has_fork_handler) pthread_atfork(nullptr, nullptr, in_forked_child);
  has_fork_handler = true;
  inputs::read_by(*inputs);
  thread_offset = thread, number_offset = number;
  if (frames && sites::start(describe)) frames::read_by(frames);
  operators::turn(true);
  if (!operators::are_on()) return;
  handles[0] = torch.add(callback_for(kFunction, on_operator, on_end));
  handles[1] = torch.add(callback_for(kBackward, on_backward, on_end));
  handles[2] = torch.add(callback_for(kUser, on_annotation, on_annotation_end));
}

// Called without the GIL.
WF_EXPORT void wf_torch_stop() {
  if (!operators::are_on()) return;
  operators::turn(false);
  for (uint64_t handle : handles) torch.remove(handle);
  frames::read_by(nullptr);
  sites::stop();
}

WF_EXPORT void wf_torch_lose(const char* detail) {
  recording::join_from_environment();
  if (recording::ready()) journal::lose_aloud("no_attribution", detail);
}

}  // namespace wf::libtorch
