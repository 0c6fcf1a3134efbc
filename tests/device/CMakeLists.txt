set(double_core double/memory.c double/objects.c double/streams.c)
list(TRANSFORM double_core PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
add_subdirectory(ascend_double)

# The double takes the driver's name, and a test gets it through LD_LIBRARY_PATH. Sanitizers cannot
# follow its switching of stacks, so its kernels only trap on the misalignment that a GPU faults on.
add_library(cuda_double SHARED
  ${double_core}
  cuda_double/calls.c
  cuda_double/capture.c
  cuda_double/context.c
  cuda_double/modules.c
  cuda_double/threads.c
)
set(double_folder ${CMAKE_CURRENT_BINARY_DIR}/cuda_double)
set_target_properties(cuda_double PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 C_VISIBILITY_PRESET hidden LIBRARY_OUTPUT_DIRECTORY ${double_folder})
target_include_directories(cuda_double PRIVATE
  cuda_double ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(cuda_double PRIVATE Threads::Threads m)
set_source_files_properties(cuda_double/modules.c cuda_double/threads.c PROPERTIES COMPILE_OPTIONS
  "-O3;-fno-sanitize=all;-fsanitize=alignment,bounds;-fsanitize-undefined-trap-on-error")

# Runs on the real CUDA driver, or is skipped.
function(real_device_test name)
  stepwell_test(${name} rig.c ${ARGN})
  set_tests_properties(${name} PROPERTIES RESOURCE_LOCK gpu)
endfunction()

function(double_test name)
  stepwell_test(${name} rig.c ${ARGN})
  add_dependencies(${name} cuda_double)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT LD_LIBRARY_PATH=${double_folder})
endfunction()

real_device_test(device_runtime test_runtime.c LABELS threads)
real_device_test(device_rows test_rows.c twin_pool.c)
stepwell_test_on_doubles(device_runtime LABELLED_TWICE)
stepwell_test_on_doubles(device_rows)

real_device_test(device_cuda_sharing test_cuda_sharing.c)
stepwell_test_on_gpu(device_cuda_sharing)
add_dependencies(device_cuda_sharing cuda_double)
add_test(NAME device_cuda_sharing_on_double COMMAND device_cuda_sharing)
set_tests_properties(device_cuda_sharing_on_double PROPERTIES
  ENVIRONMENT LD_LIBRARY_PATH=${double_folder})
double_test(device_loading test_loading.c)
double_test(device_cuda_double test_cuda_double.c)
add_subdirectory(ascend)

# Only a double can be told to fault, so this is not among the checks of a GPU.
stepwell_test(device_faults test_faults.c LIBRARIES tensor_test_support table_test_support)
add_dependencies(device_faults cuda_double ascend_double)
add_test(NAME device_faults_on_ascend_double COMMAND device_faults ascend)
set_tests_properties(device_faults_on_ascend_double PROPERTIES
  ENVIRONMENT ASCEND_HOME_PATH=${CMAKE_CURRENT_BINARY_DIR}/ascend_double TIMEOUT 600)
set_tests_properties(device_faults PROPERTIES ENVIRONMENT LD_LIBRARY_PATH=${double_folder})

# PyTorch runs only on a real driver, so scripts/gpu-check runs the programs that load this.
add_library(device_guest MODULE guest.c)
target_include_directories(device_guest PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(device_guest PRIVATE stepwell_static)

# The benchmark is built with the tests, so that it keeps working between runs on a GPU.
add_subdirectory(${PROJECT_SOURCE_DIR}/bench/device bench)
add_dependencies(device_bench cuda_double)
add_test(NAME device_bench_on_double COMMAND device_bench --tiny)
set_tests_properties(device_bench_on_double PROPERTIES ENVIRONMENT LD_LIBRARY_PATH=${double_folder})

set(ptx ${PROJECT_SOURCE_DIR}/src/device/cuda/kernels.ptx)
add_test(NAME device_ptx_is_fresh COMMAND ${PROJECT_SOURCE_DIR}/scripts/generate-ptx --check)
set_tests_properties(device_ptx_is_fresh PROPERTIES SKIP_RETURN_CODE 77)

# An operation without a rounding mode may be fused by the driver's compiler. Status 1 is no match.
add_test(NAME device_ptx_rounds_as_the_cpu COMMAND sh -c
  "grep -E 'fma\\.|mad.*\\.f32|\\.approx|\\.ftz|\\.full|(add|sub|mul)\\.f32' \"$0\"; test $? = 1" ${ptx})

find_package(CUDAToolkit QUIET)
if(CUDAToolkit_FOUND)
  add_library(device_cuda_prototypes OBJECT cuda_prototypes.c)
  target_include_directories(device_cuda_prototypes PRIVATE
    ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(device_cuda_prototypes SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  add_test(NAME device_ptx_assembles COMMAND
    ${CUDAToolkit_BIN_DIR}/ptxas --gpu-name sm_80 --warning-as-error -o kernels.cubin ${ptx})
else()
  add_test(NAME device_checks_that_need_the_cuda_toolkit COMMAND sh -c "exit 77")
  set_tests_properties(device_checks_that_need_the_cuda_toolkit PROPERTIES SKIP_RETURN_CODE 77)
endif()
