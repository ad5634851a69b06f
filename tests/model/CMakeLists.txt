# The model adapter: see docs/model.md.
# The thread sanitizer starts a thread of its own, and a process with two cannot enter a user namespace.
if(NOT TARGET bmi-ib OR BMI_SANITIZE MATCHES thread)
  return()
endif()

# A folder of its own, which is on no program's path unless the launcher puts it there.
set(library_dir ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/model)

add_library(model_host STATIC host/interfaces.cpp host/profile.cpp host/provider.cpp host/sysfs.cpp)
target_include_directories(model_host PUBLIC ${PROJECT_SOURCE_DIR}/tests ${rdma_INCLUDE_DIRS})
target_link_libraries(model_host PUBLIC bmi_base)

# One library stands in for both. The loader sees that the two names lead to one file, and loads it once.
add_library(model_adapter SHARED
  adapter/completion_queue.cpp adapter/connection_manager.cpp adapter/control.cpp adapter/datagram_pair.cpp
  adapter/fabric.cpp adapter/memory.cpp adapter/names.cpp adapter/operations.cpp adapter/page_pinner.cpp
  adapter/queue_pair.cpp adapter/rdmacm.cpp adapter/reliable_pair.cpp adapter/routing_header.cpp adapter/scheduler.cpp
  adapter/transitions.cpp adapter/verbs_devices.cpp adapter/verbs_queues.cpp adapter/violation.cpp adapter/world.cpp)
target_link_libraries(model_adapter PRIVATE model_host)
target_link_options(model_adapter PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/adapter/exports.map LINKER:-z,nodelete LINKER:-Bsymbolic-functions)
set_target_properties(model_adapter PROPERTIES OUTPUT_NAME ibverbs SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${library_dir}
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/adapter/exports.map)
file(MAKE_DIRECTORY ${library_dir})
file(CREATE_LINK libibverbs.so.1 ${library_dir}/librdmacm.so.1 SYMBOLIC)

# This is preloaded into every program, the shell too, so it cannot need a sanitizer's library.
add_library(model-memlock MODULE host/memlock.cpp)
target_compile_options(model-memlock PRIVATE -fno-sanitize=all)
target_link_options(model-memlock PRIVATE -fno-sanitize=all)

add_executable(model-host host/launcher.cpp)
target_link_libraries(model-host PRIVATE model_host)
target_compile_definitions(model-host PRIVATE
  MODEL_LIBRARY_DIR="${library_dir}" MODEL_MEMLOCK_LIBRARY="$<TARGET_FILE:model-memlock>")
add_dependencies(model-host model_adapter model-memlock)

foreach(target model_host model_adapter model-host)
  target_compile_options(${target} PRIVATE -O1)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 32)
endforeach()

add_library(verbs_rig STATIC contracts/rig.cpp)
target_compile_options(verbs_rig PRIVATE -O0)
target_include_directories(verbs_rig PUBLIC ${rdma_INCLUDE_DIRS})
target_link_libraries(verbs_rig PUBLIC test_tools)

# This links the real libraries, so that the lab runs the very same program.
bmi_add_test_program(bmi-contracts
  SOURCES contracts/connection_test.cpp contracts/datagram_test.cpp contracts/reliable_test.cpp
  LIBRARIES verbs_rig PkgConfig::rdma)

bmi_add_test_program(bmi-model
  SOURCES adapter_test.cpp group_test.cpp hardware_test.cpp method_test.cpp rails_test.cpp
  LIBRARIES conformance_harness verbs_rig model_adapter)
target_include_directories(bmi-model PRIVATE ${PROJECT_SOURCE_DIR}/methods)
add_dependencies(bmi-model model-host)
if(BMI_SANITIZE)
  target_compile_definitions(bmi-model PRIVATE MODEL_IS_SANITIZED)
endif()

# See `run` for the arguments.
function(add_model_test name)
  add_test(NAME model.${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run ${PROJECT_BINARY_DIR} ${ARGN})
  set_tests_properties(model.${name} PROPERTIES LABELS model SKIP_RETURN_CODE 77)
endfunction()

foreach(profile mlx5-ib mlx5-bond mlx4 irdma pod efa)
  add_model_test(${profile}.cases ${profile} cases)
endforeach()

# Each has its own seed. Only the whole suite keeps a link quiet for long enough to probe it.
add_model_test(mlx5-ib.conformance mlx5-ib --first 1 brisk)
add_model_test(mlx5-bond.conformance mlx5-bond --first 2 brisk)
add_model_test(mlx4.conformance mlx4 --first 3 brisk)
add_model_test(irdma.conformance irdma --first 4 conformance)
add_model_test(pod.conformance pod brisk)

add_model_test(mlx4.contracts mlx4 contracts)
add_model_test(mlx5-bond.contracts mlx5-bond --first 5 contracts)

if(NOT BMI_SANITIZE)
  add_model_test(mlx5-bond.adapter mlx5-bond adapter "~[stale]" "~a handshake that is cut*" "~giving up on*")
endif()
