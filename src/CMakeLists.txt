# Each layer is an object library, and uses only the layers before it.
set(layers base config kernels queue device memory context io table tensor checkpoint)

function(stepwell_layer name)
  add_library(stepwell_${name} OBJECT ${ARGN})
  set_target_properties(stepwell_${name} PROPERTIES
    POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
  target_include_directories(stepwell_${name} PRIVATE
    ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(stepwell_${name} PRIVATE PkgConfig::STEPWELL_DEPENDENCIES)
endfunction()

add_library(stepwell_shared SHARED)
add_library(stepwell_static STATIC)
foreach(layer IN LISTS layers)
  add_subdirectory(${layer})
  target_sources(stepwell_shared PRIVATE $<TARGET_OBJECTS:stepwell_${layer}>)
  target_sources(stepwell_static PRIVATE $<TARGET_OBJECTS:stepwell_${layer}>)
endforeach()
foreach(reader config checkpoint)
  target_compile_options(stepwell_${reader} PRIVATE ${fuzzer_coverage})
endforeach()

foreach(library stepwell_shared stepwell_static)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME stepwell)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PRIVATE ${dependency_flags})
endforeach()

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(stepwell_shared PRIVATE LINKER:--version-script=${exports})
set_target_properties(stepwell_shared PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${exports}
  EXPORT_NAME stepwell)
add_library(stepwell::stepwell ALIAS stepwell_shared)
add_library(stepwell::stepwell_static ALIAS stepwell_static)
