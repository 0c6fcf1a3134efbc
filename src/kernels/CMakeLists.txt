# Only an instruction set's own file is compiled for it; the CPU is checked before any call.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  set(vector_kernels isa/avx2.c isa/avx512.c checksum/avx2.c checksum/avx512.c)
  set_source_files_properties(checksum/avx2.c PROPERTIES COMPILE_OPTIONS -mavx2)
  set_source_files_properties(checksum/avx512.c PROPERTIES COMPILE_OPTIONS -mavx512f)
  set_source_files_properties(isa/avx2.c PROPERTIES COMPILE_OPTIONS "-mavx2;-mf16c")
  set_source_files_properties(isa/avx512.c PROPERTIES
    COMPILE_OPTIONS "-mavx512f;-mavx512bw;-mavx512dq;-mavx512vl")
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  set(vector_kernels isa/neon.c)
endif()
# In every kind of build, because GCC cannot compile xxHash's header at -Og.
set_property(SOURCE checksum/checksum.c checksum/avx2.c checksum/avx512.c
  APPEND PROPERTY COMPILE_OPTIONS -O3)

stepwell_layer(kernels
  checksum/checksum.c
  isa/scalar.c
  ${vector_kernels}
  optimizer.c
  select.c
)
if(STEPWELL_SANITIZE)
  target_compile_definitions(stepwell_kernels PRIVATE SW_SANITIZED)
endif()
