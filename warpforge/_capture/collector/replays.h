// The threads that replay graphs, which decide whether CUPTI can be shut down.
//
// CUPTI 13.0 rewrites a graph when it is first launched with records on, and puts it back in
// cuptiFinalize. If it is launched during that call, or earlier with records off, it goes on
// writing to memory that CUPTI has freed, and the program's context is lost.
#pragma once

#include <stdint.h>
#include <sys/types.h>

namespace wf::replays {

// On entering a launch of a graph, and on leaving it.
void on_launch(uint32_t correlation);

// At a recording's end, callbacks go off a moment before records do. A graph that is launched then
// shows only by its records, and whoever launched it may go on doing so.
void on_going_blind();
void on_graph_record(uint32_t correlation, uint64_t start);

void on_records(bool are_on);
void on_finalized();

// Launches will go unseen, with records off.
void on_callbacks_off();

// Whether CUPTI has rewritten a graph, and whether it can then never be shut down.
bool are_rewritten();
bool are_spoiled();

// The living threads that have been seen to replay a graph, other than this one.
int threads_but(pid_t thread);
bool is_replayer();

// In a forked child.
void abandon();

}  // namespace wf::replays
