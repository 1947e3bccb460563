# The stand-in provider and the C baseline of `npm run bench`. Neither ships.
cmake_minimum_required(VERSION 3.16)
project(rdma_verbs_bench C)

set(CMAKE_C_STANDARD 11)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -fno-plt)
add_compile_definitions(_GNU_SOURCE)

file(GLOB PROVIDER CONFIGURE_DEPENDS ../../../test/stand-in/provider/*.c)
add_library(stand-in SHARED ${PROVIDER})
set_target_properties(stand-in PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}")

add_library(stand-in-control MODULE ../../../test/stand-in/provider/addon/control-addon.c)
target_include_directories(stand-in-control SYSTEM PRIVATE "${NODE_HEADERS}")
set_target_properties(stand-in-control PROPERTIES PREFIX "" SUFFIX ".node" LIBRARY_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}")

add_executable(baseline baseline/main.c baseline/rig.c)
set_target_properties(baseline PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}")
target_link_libraries(baseline PRIVATE ibverbs)
