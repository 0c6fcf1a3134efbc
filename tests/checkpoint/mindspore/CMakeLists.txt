add_library(mindspore_test_support STATIC hand.c scene.c)
target_include_directories(mindspore_test_support PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(mindspore_test_support PUBLIC table_test_support PRIVATE PkgConfig::CMOCKA)

foreach(topic damage large maps real_files tensors writing)
  stepwell_test(mindspore_${topic} test_${topic}.c
    LIBRARIES mindspore_test_support table_test_support)
endforeach()
