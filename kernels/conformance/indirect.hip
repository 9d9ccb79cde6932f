// Addresses that come from memory: indices, and pointers that an earlier launch stored.

struct IndirectNode {
  const IndirectNode* next;
  unsigned value;
};

// Gathers through two levels of indices, and links the nodes.
extern "C" __global__ void indirect_link(const unsigned* values, const int* outer, const int* inner,
                                         const int* successors, IndirectNode* nodes, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  nodes[i].value = values[inner[outer[i]]];
  nodes[i].next = nodes + successors[i];
}

// Follows the links, and scatters what it found. No two `places` are the same.
extern "C" __global__ void indirect_chase(const IndirectNode* nodes, const int* places,
                                          unsigned* digests, int* ends, int hops, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  const IndirectNode* node = nodes + i;
  unsigned digest = 0;
  for (int hop = 0; hop < hops; ++hop) {
    digest = 31 * digest + node->value;
    node = node->next;
  }
  digests[places[i]] = digest;
  ends[places[i]] = node - nodes;
}
