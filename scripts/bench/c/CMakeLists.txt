# The stand-in provider, the tests' own addons, and the C baseline of `npm run bench`. None ships.
cmake_minimum_required(VERSION 3.16)
project(rdma_verbs_bench C)

set(CMAKE_C_STANDARD 11)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -fno-plt)
add_compile_definitions(_GNU_SOURCE)

file(GLOB PROVIDER CONFIGURE_DEPENDS ../../../test/stand-in/provider/*.c)
add_library(stand-in SHARED ${PROVIDER})
set_target_properties(stand-in PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}")

# Each is an addon of the same name.
file(GLOB ADDONS CONFIGURE_DEPENDS ../../../test/stand-in/provider/addon/*.c ../../../test/verbs/*.c)
foreach(SOURCE ${ADDONS})
  get_filename_component(NAME "${SOURCE}" NAME_WE)
  add_library(${NAME} MODULE "${SOURCE}")
  target_include_directories(${NAME} SYSTEM PRIVATE "${NODE_HEADERS}")
  set_target_properties(${NAME} PROPERTIES PREFIX "" SUFFIX ".node" LIBRARY_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}")
endforeach()

file(GLOB BASELINE CONFIGURE_DEPENDS baseline/*.c)
add_executable(baseline ${BASELINE})
set_target_properties(baseline PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}")
target_link_libraries(baseline PRIVATE ibverbs)

add_library(instant SHARED instant.c)
set_target_properties(instant PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}")
# Nothing in it names the library, which must be loaded all the same.
target_link_libraries(instant PRIVATE -Wl,--no-as-needed ibverbs)

# Only the benchmarks and the linters install UCX. This is built with Debian's, and run with a newer one.
find_library(UCP ucp)
if(UCP)
  add_executable(ucx ucx.c)
  set_target_properties(ucx PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}")
  target_link_libraries(ucx PRIVATE ${UCP})
endif()
