// TEST DOUBLES of the libvortex versions that must be recognised and never called.
// With neither macro, it is the empty library that stands for a driver.

int puts(const char*);
int fflush(void*);
void abort(void);

#define NEVER(name)                                        \
  void name(void) {                                        \
    puts(#name " of an unsupported libvortex was called"); \
    fflush(0);                                             \
    abort();                                               \
  }

#if defined(VERSION_3) || defined(VERSION_2_1)
NEVER(vx_dev_open)
NEVER(vx_dev_close)
NEVER(vx_dev_caps)
NEVER(vx_mem_alloc)
NEVER(vx_mem_free)
NEVER(vx_mem_info)
NEVER(vx_copy_to_dev)
NEVER(vx_copy_from_dev)
NEVER(vx_start)
NEVER(vx_ready_wait)
NEVER(vx_dcr_write)
NEVER(vx_upload_kernel_bytes)
NEVER(vx_dump_perf)
NEVER(vx_mem_reserve)
NEVER(vx_mem_access)
NEVER(vx_mem_address)
NEVER(vx_upload_bytes)
NEVER(vx_dcr_read)
NEVER(vx_mpm_query)
#endif

// The worst case: all that marks 2.2 is there as well. 2.1 lacks only the choice of a driver.
#ifdef VERSION_3
NEVER(vx_device_open)
const char kDriverVariable[] = "VORTEX_DRIVER";
#endif
