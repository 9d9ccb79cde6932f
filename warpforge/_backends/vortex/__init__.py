"""The Vortex backend: HIP-style kernels on the open RISC-V GPU, through the user's libvortex."""
