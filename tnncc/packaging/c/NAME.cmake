# For add_subdirectory. It gives the target NAME::static, and the path NAME_WEIGHTS.
# The kernels are built already. The runtime is one C file, which includes the others.
cmake_minimum_required(VERSION 3.13)
project(NAME C)

add_library(NAME_static STATIC src/library.c)
add_library(NAME::static ALIAS NAME_static)
set_target_properties(NAME_static PROPERTIES C_STANDARD 11 C_VISIBILITY_PRESET hidden POSITION_INDEPENDENT_CODE ON)
target_compile_options(NAME_static PRIVATE @FLAGS@)
target_include_directories(NAME_static INTERFACE "${CMAKE_CURRENT_LIST_DIR}")
target_link_libraries(NAME_static PRIVATE "${CMAKE_CURRENT_LIST_DIR}/libNAME_kernels.a")
if(ANDROID) # newer devices have 16 KB pages
  target_link_options(NAME_static INTERFACE "-Wl,-z,max-page-size=16384")
endif()
set(NAME_WEIGHTS "${CMAKE_CURRENT_LIST_DIR}/weights.bin" CACHE INTERNAL "")
