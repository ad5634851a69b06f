# All that needs no verbs, and so is built, tested and fuzzed on any host.
add_library(bmi_ib_logic STATIC cache.cpp inventory.cpp plan.cpp selector.cpp watcher.cpp wire.cpp)
target_include_directories(bmi_ib_logic PUBLIC ${PROJECT_SOURCE_DIR}/methods)
target_link_libraries(bmi_ib_logic PUBLIC bmi_base Threads::Threads PRIVATE PkgConfig::sodium)
set_target_properties(bmi_ib_logic PROPERTIES UNITY_BUILD ON)

pkg_check_modules(rdma IMPORTED_TARGET GLOBAL libibverbs>=1.14 librdmacm)
if(NOT rdma_FOUND)
  message(STATUS "Leaving out the ib method: it needs libibverbs-dev and librdmacm-dev")
  return()
endif()

bmi_add_method(ib
  adapter.cpp connection.cpp device.cpp frame_pool.cpp group.cpp host.cpp link.cpp link_life.cpp listeners.cpp
  method.cpp ports.cpp receive_queue.cpp send_queue.cpp survey.cpp)
target_link_libraries(bmi_ib PUBLIC bmi_ib_logic PkgConfig::rdma)
