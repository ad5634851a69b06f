# Each folder includes only itself and those before it: topology, memory, device, queues, connect, link, and then this one.

# All that needs no verbs, and so is built, tested and fuzzed on any host.
add_library(bmi_ib_logic STATIC
  topology/direct_address.cpp topology/gid_table.cpp topology/inventory.cpp topology/plan.cpp topology/selector.cpp
  topology/sysfs.cpp
  memory/cache.cpp memory/guards.cpp memory/shard.cpp memory/watcher.cpp
  queues/wire.cpp
  link/liveness.cpp)
target_include_directories(bmi_ib_logic PUBLIC ${PROJECT_SOURCE_DIR}/methods)
target_link_libraries(bmi_ib_logic PUBLIC bmi_base Threads::Threads PRIVATE PkgConfig::sodium)
set_target_properties(bmi_ib_logic PROPERTIES UNITY_BUILD ON)

pkg_check_modules(rdma IMPORTED_TARGET GLOBAL libibverbs>=1.14 librdmacm)
if(NOT rdma_FOUND)
  message(STATUS "Leaving out the ib method: it needs libibverbs-dev and librdmacm-dev")
  return()
endif()

bmi_add_method(ib
  device/device.cpp device/host.cpp device/listing_thread.cpp
  queues/adapter.cpp queues/frame_pool.cpp queues/queue_group.cpp queues/queue_pair.cpp queues/receive_queue.cpp
  queues/send_queue.cpp
  connect/address_handles.cpp connect/cm_channel.cpp connect/cm_connection.cpp connect/datagram_queue.cpp
  connect/direct_connection.cpp connect/direct_port.cpp connect/direct_ports.cpp connect/event_sources.cpp
  connect/incoming.cpp connect/listeners.cpp connect/ports.cpp
  link/flow_control.cpp link/link.cpp link/link_factory.cpp link/link_set.cpp link/reception.cpp
  link/retired_links.cpp link/setup.cpp link/transfers.cpp
  method.cpp survey.cpp)
target_link_libraries(bmi_ib PUBLIC bmi_ib_logic PkgConfig::rdma PRIVATE PkgConfig::sodium)
