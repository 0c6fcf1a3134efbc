foreach(subject rows rounding initializer optimizers options)
  stepwell_test(test_kernels_${subject} test_${subject}.c)
endforeach()

# It links only the C library, so that it can be copied to a machine with another instruction set.
add_executable(compare_kernels compare_kernels.c comparison.c $<TARGET_OBJECTS:stepwell_kernels>
  ${PROJECT_SOURCE_DIR}/src/base/error.c ${PROJECT_SOURCE_DIR}/src/base/sized.c)
target_include_directories(compare_kernels PRIVATE
  ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)

foreach(set avx2 avx512 neon)
  add_test(NAME kernels_${set}_match_scalar COMMAND compare_kernels ${set})
  set_tests_properties(kernels_${set}_match_scalar PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
endforeach()

add_test(NAME kernels_neon_match_scalar_under_qemu
  COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/neon_under_qemu.sh ${PROJECT_SOURCE_DIR}
    $<TARGET_FILE:compare_kernels>)
set_tests_properties(kernels_neon_match_scalar_under_qemu PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
# The cross build has no sanitizer, so it would only repeat the plain build's run.
if(STEPWELL_SANITIZE)
  set_tests_properties(kernels_neon_match_scalar_under_qemu PROPERTIES DISABLED TRUE)
endif()
