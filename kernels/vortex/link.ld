/* One image from __wf_base: code, constants, and last what a kernel may write. */
OUTPUT_ARCH(riscv)
ENTRY(_start)

SECTIONS {
  . = __wf_base;
  .text : {
    KEEP(*(.text.wf_start))
    *(.text .text.*)
  }
  .rodata : { *(.rodata .rodata.* .srodata .srodata.* .sdata2 .sdata2.*) }
  .constructors : { KEEP(*(.init_array .init_array.* .ctors .ctors.*)) }

  /* The host clears .bss when it uploads, so variables keep their values between launches. */
  .data : ALIGN(64) { *(.data .data.* .sdata .sdata.* .got .got.*) }
  .bss : ALIGN(64) { *(.sbss .sbss.* .bss .bss.* COMMON) }

  /* `__shared__` variables take no room here. Their offsets are from tp, in local memory. */
  .tdata : { *(.tdata .tdata.*) }
  .tbss : ALIGN(16) {
    *(.tbss .tbss.* .tcommon)
    KEEP(*(.wf_dynamic_shared))
  }
  __wf_static_shared_bytes = ABSOLUTE(SIZEOF(.tbss));
  __wf_shared_alignment = ABSOLUTE(MAX(ALIGNOF(.tbss), 16));

  .warpforge.name 0 (INFO) : { KEEP(*(.warpforge.name)) }
  /DISCARD/ : { *(.eh_frame .eh_frame_hdr .note .note.* .fini_array .fini_array.*) }
}

ASSERT(SIZEOF(.tdata) == 0, "a __shared__ variable cannot have an initial value: assign it in the kernel")
ASSERT(SIZEOF(.constructors) == 0, "a global variable needs a constructor to run: give it a constant value")
