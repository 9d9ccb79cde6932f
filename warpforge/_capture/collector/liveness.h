// Shows readers on any host that this writer lives, by the protocol of _journal/liveness.py.
#pragma once

namespace wf::liveness {

// `journal` is the trace's folder of that name.
void hold(const char* journal, int slot, const char* boot_id);

// Now and then. It may wait for a file server, so no lock should be held.
void beat();

void release();

// In a forked child.
void abandon();

}  // namespace wf::liveness
