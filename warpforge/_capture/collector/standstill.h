// Waits for the program's GPU work to run out, so that all its records are complete.
//
// That also shows that no kernel is waiting for a later launch. cuptiFinalize would never return
// then, as it keeps launches out while it waits for the device.
#pragma once

#include <cupti.h>

namespace wf::standstill {

// A context is given work, or is about to be destroyed.
void note(CUcontext context);
void forget(CUcontext context);

// CUPTI has been taken: contexts may have gone unseen.
void restart();

// How many have been given work since then.
int contexts();

// With the gate shut: waits for the devices to run out of work. False if they stop getting on, or a
// graph is being captured, which such a wait would spoil.
bool await();

}  // namespace wf::standstill
