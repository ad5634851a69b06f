add_library(bmi_headers INTERFACE)
target_include_directories(bmi_headers INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_features(bmi_headers INTERFACE cxx_std_20)

# The simulation and the fuzzers link these objects directly, to reach the engine.
add_library(bmi_core OBJECT
  src/util/address.cpp src/util/scatter.cpp
  src/wire/handshake.cpp src/wire/secret.cpp
  src/memory/pool.cpp src/memory/stable_memory.cpp
  src/runtime/methods.cpp src/runtime/operations.cpp src/runtime/options.cpp src/runtime/platform.cpp
  src/runtime/listeners.cpp src/runtime/name_query.cpp src/runtime/named_addresses.cpp src/runtime/resolver.cpp
  src/runtime/wait_set.cpp
  src/group/group.cpp src/group/listener.cpp src/group/placement.cpp
  src/link/link.cpp src/link/link_table.cpp
  src/stream/stream.cpp
  src/bulk/bulk_receiver.cpp src/bulk/bulk_sender.cpp src/bulk/exposures.cpp src/bulk/pieces.cpp
  src/bulk/rendezvous.cpp
  src/channel/channel.cpp src/channel/channel_table.cpp src/channel/discards.cpp src/channel/echo.cpp
  src/channel/lifecycle.cpp src/channel/link_set.cpp src/channel/liveness.cpp src/channel/matcher.cpp src/channel/receiver.cpp
  src/channel/sender.cpp
  src/connect/admission.cpp src/connect/backoff.cpp src/connect/connector.cpp src/connect/dial_policy.cpp
  src/connect/outer_addresses.cpp
  src/connect/dialler.cpp src/connect/paths.cpp src/connect/peers.cpp src/connect/waiting_messages.cpp
  src/api/context.cpp src/api/diagnose.cpp src/api/engine.cpp src/api/event_loop.cpp src/api/trials.cpp)
target_include_directories(bmi_core PUBLIC src)
target_compile_definitions(bmi_core PRIVATE BMI_METHOD_FOLDER="${method_folder}")
target_link_libraries(bmi_core PUBLIC bmi_base PkgConfig::sodium ${CMAKE_DL_LIBS})
# One translation unit lets the compiler inline a message's whole path.
set_target_properties(bmi_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# Vector loads of fields that were just stored one by one stall the processor.
target_compile_options(bmi_core PRIVATE -fno-semantic-interposition -fno-tree-slp-vectorize -fno-plt $<$<CXX_COMPILER_ID:GNU>:-fno-devirtualize-speculatively>)

add_library(bmi SHARED
  classic/address_book.cpp classic/api.cpp classic/errors.cpp classic/library.cpp classic/operations.cpp
  classic/settings.cpp)
set_target_properties(bmi PROPERTIES UNITY_BUILD ON)
# A thread that waits for a name server may outlive every context.
target_link_options(bmi PRIVATE LINKER:-z,nodelete)
add_library(bmi::bmi ALIAS bmi)
target_link_libraries(bmi PUBLIC bmi_headers PRIVATE bmi_core)

add_subdirectory(tools)
