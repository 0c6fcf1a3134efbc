# This folder's build folder is a CANN installation. No library has a run path, so each loads only
# after those that it depends on, as real ones do without LD_LIBRARY_PATH.
add_custom_target(ascend_double)

function(cann_library name folder)
  cmake_parse_arguments(CANN "" "FILE" "SOURCES;NEEDS;DEFINES" ${ARGN})
  if(NOT CANN_FILE)
    set(CANN_FILE ${name})
  endif()
  add_library(cann_${name} SHARED ${CANN_SOURCES})
  set_target_properties(cann_${name} PROPERTIES
    OUTPUT_NAME ${CANN_FILE} C_VISIBILITY_PRESET hidden SKIP_BUILD_RPATH ON
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  target_include_directories(cann_${name} PRIVATE
    . ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(cann_${name} PRIVATE ${CANN_DEFINES})
  target_compile_options(cann_${name} PRIVATE -fno-strict-aliasing)
  target_link_options(cann_${name} PRIVATE LINKER:--no-as-needed)
  target_link_libraries(cann_${name} PRIVATE ${CANN_NEEDS} Threads::Threads m)
  add_dependencies(ascend_double cann_${name})
endfunction()

cann_library(ascendcl lib64 SOURCES runtime.c unused.c ${double_core})
cann_library(acl_op_compiler lib64 SOURCES unused.c DEFINES GROUP=SW_ACL_OP_COMPILER_GROUP)
cann_library(msprofiler lib64 SOURCES unused.c DEFINES GROUP=SW_ACL_PROFILER_GROUP)
cann_library(acl_tdt_queue lib64 SOURCES queue.c)
cann_library(acl_tdt_channel lib64 SOURCES unused.c DEFINES GROUP=SW_ACL_TDT_GROUP
  NEEDS cann_acl_tdt_queue)
# In CANN this library holds only thread-local storage. Here it has the C++ library's part.
cann_library(dummy_tls lib64 SOURCES new.c NEEDS cann_ascendcl)
cann_library(nnopbase lib64 SOURCES base.c NEEDS cann_dummy_tls cann_ascendcl)
cann_library(opapi lib64 SOURCES arithmetic.c elements.c indexing.c
  NEEDS cann_nnopbase cann_ascendcl)
# Of the library's memory, the operators touch only the device's, which has guards of its own.
target_compile_options(cann_opapi PRIVATE -O3 -fno-sanitize=all)

# No config.ini names these, so only a test that asks for them gets them.
cann_library(plain opp/vendors/plain/op_api/lib FILE cust_opapi SOURCES custom.c
  DEFINES MARK=1 NEEDS cann_opapi cann_nnopbase)
cann_library(shadow opp/vendors/shadow/op_api/lib FILE cust_opapi SOURCES custom.c
  DEFINES MARK=2 SHADOWS NEEDS cann_opapi cann_nnopbase)
