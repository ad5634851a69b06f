# All that needs no verbs, and so is built, tested and fuzzed on any host.
add_library(bmi_ib_logic STATIC memory/cache.cpp topology/inventory.cpp topology/plan.cpp topology/selector.cpp memory/watcher.cpp queues/wire.cpp)
target_include_directories(bmi_ib_logic PUBLIC ${PROJECT_SOURCE_DIR}/methods)
target_link_libraries(bmi_ib_logic PUBLIC bmi_base Threads::Threads PRIVATE PkgConfig::sodium)
set_target_properties(bmi_ib_logic PROPERTIES UNITY_BUILD ON)

pkg_check_modules(rdma IMPORTED_TARGET GLOBAL libibverbs>=1.14 librdmacm)
if(NOT rdma_FOUND)
  message(STATUS "Leaving out the ib method: it needs libibverbs-dev and librdmacm-dev")
  return()
endif()

bmi_add_method(ib
  queues/adapter.cpp connect/connection.cpp device/device.cpp queues/frame_pool.cpp queues/group.cpp device/host.cpp link/link.cpp link/link_life.cpp connect/listeners.cpp
  method.cpp connect/ports.cpp queues/receive_queue.cpp queues/send_queue.cpp survey.cpp)
target_link_libraries(bmi_ib PUBLIC bmi_ib_logic PkgConfig::rdma)
