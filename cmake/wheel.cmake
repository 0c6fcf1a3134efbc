# What a wheel holds besides python/stepwell. scikit-build-core installs only this component.
find_package(Python REQUIRED COMPONENTS Interpreter)
find_program(PATCHELF patchelf REQUIRED)

set(package ${SKBUILD_PLATLIB_DIR}/stepwell)
install(CODE "
  file(MAKE_DIRECTORY [[${package}]])
  execute_process(
    COMMAND [[${Python_EXECUTABLE}]] [[${PROJECT_SOURCE_DIR}/python/generate_ffi.py]]
      [[${PROJECT_SOURCE_DIR}/include]] [[${package}/_ffi.py]]
    COMMAND_ERROR_IS_FATAL ANY)
  execute_process(
    COMMAND [[${Python_EXECUTABLE}]] [[${PROJECT_SOURCE_DIR}/python/bundle.py]]
      --patchelf [[${PATCHELF}]] --package [[${package}]]
      --licenses [[${SKBUILD_METADATA_DIR}/licenses/bundled]]
      --linked-in [[${STEPWELL_NANOPB_LIBRARY}]]
      --library [[$<TARGET_FILE:stepwell_shared>]] --command [[$<TARGET_FILE:stepwell_command>]]
    COMMAND_ERROR_IS_FATAL ANY)"
  COMPONENT wheel)
