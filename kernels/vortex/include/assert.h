#include <hip/hip_runtime.h>  // Which has what a kernel can use of this header.
