// The program's CUDA calls, journalled as they are entered and as they return. This is the launch
// path: it takes one short lock an event, and never allocates or enters the kernel, unless it is
// to attribute a call to a PyTorch operator.
#pragma once

#include <cupti.h>

namespace wf::calls {

// Asks for callbacks: launches, copies, waits and allocations, or all. Ids start afresh, unless it
// `is_again` in one recording.
CUptiResult enable(CUpti_SubscriberHandle subscriber, bool all, bool is_again);

void on_call(CUpti_CallbackDomain domain, CUpti_CallbackId id, const CUpti_CallbackData& call);

// While paused, calls that are entered are not journalled.
void pause(bool paused);

// Journalled calls that are still running, and those of them that start device work.
struct Unreturned {
  uint32_t all, work;
};
Unreturned unreturned();

// The running call has added a node to a graph.
void on_graph_node(const CUpti_GraphData* graph);

// A kernel's record names the node of the instantiated graph, which is such a copy.
void on_graph_node_copy(const CUpti_GraphData* graph);

// Each kernel that this thread launches from now on belongs to a backend's operation, and takes the
// next id from `first` on. 0 ends that. Returns whether any was counted since the last call.
bool number_launches(uint64_t first);

// The ids of the last call to be entered, and of the last kernel launch to succeed.
uint64_t last_entered();
uint64_t last_launched();

// Running totals: launches of kernels and graphs, and waits that ended after one on the same
// thread.
struct Tally {
  uint64_t launches, rounds;
};
Tally tally();

// Whether a graph is known to be being captured, even if that began before CUPTI was held.
bool is_capturing();

// Whether a call has returned an error after which the context finishes nothing more.
bool device_has_failed();

// Keeps the collector's own driver calls, on this thread, out of the trace.
struct Unrecorded {
  Unrecorded();
  ~Unrecorded();
};

}  // namespace wf::calls
