# Development builds, made by cmake-js: the addon with sanitizers, and compile_commands.json. What ships is built from
# addon.gypi.
cmake_minimum_required(VERSION 3.16)
project(rdma_verbs CXX)

option(SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
get_filename_component(ROOT "${CMAKE_CURRENT_SOURCE_DIR}/.." ABSOLUTE)

execute_process(COMMAND node "${ROOT}/scripts/native-sources.js" OUTPUT_VARIABLE SOURCES OUTPUT_STRIP_TRAILING_WHITESPACE)
string(REPLACE "\n" ";" SOURCES "${SOURCES}")
list(TRANSFORM SOURCES PREPEND "${ROOT}/")
# Only so that the list is read again when a file comes or goes.
file(GLOB_RECURSE WATCHED CONFIGURE_DEPENDS "*.cpp")

add_library(rdma_verbs MODULE ${SOURCES})
set_target_properties(rdma_verbs PROPERTIES PREFIX "" SUFFIX ".node" CXX_VISIBILITY_PRESET hidden)
target_include_directories(rdma_verbs PRIVATE .)
# Node's own headers, because the addon uses libuv as well as Node-API.
target_include_directories(rdma_verbs SYSTEM PRIVATE "${NODE_HEADERS}" "${ROOT}/node_modules/node-addon-api")
target_compile_definitions(rdma_verbs PRIVATE NAPI_VERSION=8 NAPI_CPP_EXCEPTIONS NODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS)
target_compile_options(rdma_verbs PRIVATE -Wall -Wextra)
target_link_options(rdma_verbs PRIVATE -Wl,-z,nodelete)
target_link_libraries(rdma_verbs PRIVATE ibverbs rdmacm dl)

if(SANITIZE)
  set(SANITIZERS -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  target_compile_options(rdma_verbs PRIVATE -O1 -g1 -D_GLIBCXX_ASSERTIONS ${SANITIZERS})
  target_link_options(rdma_verbs PRIVATE ${SANITIZERS})
endif()
