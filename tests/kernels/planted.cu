// Kernels with known faults, of which the first argument picks one.
#include "salt.h"

enum { kGlobal, kShared, kBranch, kManySites, kDelay, kNothing, kLayout, kBarrier };

WF_KERNEL(128, 1) planted(int scene, float* data, int amount, wf::SaltBuffer* salt) {
  WF_SALT_BEGIN(salt, kLoad);
  const int thread = threadIdx.x;
  if (scene == kGlobal) {
    *WF_GLOBAL(data + thread * amount) = 1;  // site: global
  } else if (scene == kShared) {
    *WF_SHARED(wf::shared_memory() + thread * amount) = 1;  // site: shared
  } else if (scene == kBranch) {
    if (WF_BRANCH(thread / amount % 2)) {  // site: branch
      *WF_GLOBAL(data + thread) = 1;       // site: inside
    }
    *WF_GLOBAL(data + thread) += 1;  // site: after
  } else if (scene == kManySites) {
    // As if on `amount` lines, and on other ones in each block.
    for (int site = 0; site < amount; ++site) wf_sites.branch(1 + site + 100 * blockIdx.x, true);
  } else if (scene == kDelay) {
    WF_PHASE(kWait);
    for (wf::u32 start = wf::cycles(); thread == 0 && wf::cycles() - start < amount;) {
    }
    WF_PHASE(kStore);
  } else if (scene == kBarrier) {
    for (wf::u32 start = wf::cycles(); thread == 127 && wf::cycles() - start < amount;) {
    }
    WF_BARRIER(kCompute);
    WF_PHASE(kStore);
  } else if (scene == kLayout) {
    data[0] = sizeof(wf::SaltBuffer);
    salt->sites[wf::kMostSites - 1] = {
        .line = 1, .kind = wf::kBranch, .requests = 4, .lanes = 5, .cost = 6, .least_cost = 7};
    salt->unrecorded_requests = 8;
    salt->blocks[1] = {.start = 9, .end = 10, .unit = 11};
    const wf::Phase phases[] = {wf::kLoad, wf::kCompute, wf::kWait, wf::kStore};
    for (int i = 0; i < 4; ++i) salt->blocks[1].cycles[phases[i]] = 20 + i;
  }
  WF_SALT_END();
}
