# What the conformance suite cannot ask of every method: misbehaving peers, real processes, real networks.
find_package(Boost 1.81 REQUIRED COMPONENTS json)

add_library(bmi-future MODULE future_method.cpp)
target_link_libraries(bmi-future PRIVATE bmi_headers)

bmi_add_test_program(bmi-transport
  SOURCES crowd_test.cpp dial_test.cpp raw_peer.cpp rogue_test.cpp shm_test.cpp tcp_rails_test.cpp tools_test.cpp
    tcp_sender_test.cpp ${PROJECT_SOURCE_DIR}/methods/tcp/sender.cpp
    ${PROJECT_SOURCE_DIR}/bmi/src/wire/handshake.cpp ${PROJECT_SOURCE_DIR}/methods/tcp/capacity.cpp
    ${PROJECT_SOURCE_DIR}/methods/tcp/black_holes.cpp
  LIBRARIES bmi_ib_logic bmi_perf_runs conformance_harness PkgConfig::sodium Boost::json)
target_include_directories(bmi-transport PRIVATE ${PROJECT_SOURCE_DIR}/bmi/src ${PROJECT_SOURCE_DIR}/methods)
target_compile_definitions(bmi-transport PRIVATE TEST_LIBRARY_DIR="${CMAKE_LIBRARY_OUTPUT_DIRECTORY}")
add_dependencies(bmi-transport bmi-future bmi-info bmi-perf)
add_test(NAME transport COMMAND bmi-transport)

add_test(NAME transport.two-cables COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/two-cables ${PROJECT_BINARY_DIR}/bin)
add_test(NAME transport.two-interfaces
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/two-interfaces ${PROJECT_BINARY_DIR}/bin $<TARGET_FILE:classic-standalone>)
add_test(NAME transport.two-speeds COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/two-speeds ${PROJECT_BINARY_DIR}/bin)
foreach(script black-hole chosen-interfaces)
  add_test(NAME transport.${script} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${PROJECT_BINARY_DIR}/bin)
  set_tests_properties(transport.${script} PROPERTIES SKIP_RETURN_CODE 77)
endforeach()
add_test(NAME transport.isolated
  COMMAND ${PROJECT_SOURCE_DIR}/tests/end_to_end/pfs/isolate $<TARGET_FILE:bmi-transport> [isolated])
add_test(NAME transport.default-secret
  COMMAND ${PROJECT_SOURCE_DIR}/tests/end_to_end/pfs/isolate ${CMAKE_CURRENT_SOURCE_DIR}/default-secret ${PROJECT_BINARY_DIR}/bin)
set_tests_properties(transport.two-interfaces transport.two-speeds transport.isolated transport.default-secret
  PROPERTIES SKIP_RETURN_CODE 77)

add_test(NAME transport.soak COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/soak ${PROJECT_BINARY_DIR}/bin 20)
set_tests_properties(transport.two-cables transport.soak PROPERTIES LABELS slow SKIP_RETURN_CODE 77)
set_property(TEST transport.soak APPEND PROPERTY LABELS extended)
