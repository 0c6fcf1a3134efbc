# Finds the libraries that Stepwell uses, or names the packages of all that are missing. It gives:
#
#   PkgConfig::STEPWELL_DEPENDENCIES  the headers of all the library's dependencies
#   dependency_flags                  what links them
#   stepwell::csv                     libcsv, which only the command uses

set(missing)

macro(stepwell_find_module module package)
  if(PKG_CONFIG_FOUND)
    pkg_check_modules(stepwell_${module} QUIET ${module})
  endif()
  if(NOT stepwell_${module}_FOUND)
    list(APPEND missing ${package})
  endif()
endmacro()

# For what pkg-config does not know. Sets STEPWELL_<NAME>_INCLUDE_DIR and STEPWELL_<NAME>_LIBRARY.
macro(stepwell_find_files name header library package)
  find_path(STEPWELL_${name}_INCLUDE_DIR ${header} ${ARGN})
  find_library(STEPWELL_${name}_LIBRARY ${library})
  mark_as_advanced(STEPWELL_${name}_INCLUDE_DIR STEPWELL_${name}_LIBRARY)
  if(NOT STEPWELL_${name}_INCLUDE_DIR OR NOT STEPWELL_${name}_LIBRARY)
    list(APPEND missing ${package})
  endif()
endmacro()

find_package(Threads REQUIRED)
find_package(PkgConfig)
if(NOT PKG_CONFIG_FOUND)
  list(APPEND missing pkg-config)
endif()
set(modules liburing libxxhash inih jansson zlib libffi)
set(packages liburing-dev libxxhash-dev libinih-dev libjansson-dev zlib1g-dev libffi-dev)
foreach(module package IN ZIP_LISTS modules packages)
  stepwell_find_module(${module} ${package})
endforeach()
stepwell_find_files(AIO libaio.h aio libaio-dev)
stepwell_find_files(NANOPB pb_decode.h protobuf-nanopb libnanopb-dev PATH_SUFFIXES nanopb)
if(STEPWELL_COMMAND)
  stepwell_find_files(CSV csv.h csv libcsv-dev)
endif()
if(STEPWELL_TESTS)
  stepwell_find_module(cmocka libcmocka-dev)
endif()
if(missing)
  list(JOIN missing " " missing)
  message(FATAL_ERROR "Stepwell needs packages that were not found. On Debian or Ubuntu, as root:
    apt-get install ${missing}
Elsewhere, install their equivalents, and name any prefix of your own in CMAKE_PREFIX_PATH.")
endif()

pkg_check_modules(STEPWELL_DEPENDENCIES REQUIRED IMPORTED_TARGET ${modules})
target_include_directories(PkgConfig::STEPWELL_DEPENDENCIES INTERFACE
  ${STEPWELL_AIO_INCLUDE_DIR} ${STEPWELL_NANOPB_INCLUDE_DIR})

# Plain flags, so that neither stepwell.pc nor the CMake package makes a user of the shared library
# install these libraries' headers.
get_filename_component(aio_folder ${STEPWELL_AIO_LIBRARY} DIRECTORY)
get_filename_component(nanopb_folder ${STEPWELL_NANOPB_LIBRARY} DIRECTORY)
set(dependency_flags ${STEPWELL_DEPENDENCIES_LDFLAGS}
  -L${aio_folder} -laio -L${nanopb_folder} -lprotobuf-nanopb -lpthread -ldl -lm)
foreach(folder IN LISTS CMAKE_C_IMPLICIT_LINK_DIRECTORIES)
  list(REMOVE_ITEM dependency_flags -L${folder})
endforeach()

if(STEPWELL_COMMAND)
  add_library(stepwell::csv UNKNOWN IMPORTED)
  set_target_properties(stepwell::csv PROPERTIES IMPORTED_LOCATION ${STEPWELL_CSV_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${STEPWELL_CSV_INCLUDE_DIR})
endif()
