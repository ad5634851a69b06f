# Unlike other test code this is optimised, since it touches every byte of large messages.
add_library(conformance_lists STATIC lists.cpp)
target_link_libraries(conformance_lists PUBLIC test_tools)

add_library(conformance_harness STATIC harness.cpp)
target_compile_options(conformance_harness PRIVATE -O0)
target_link_libraries(conformance_harness PUBLIC conformance_lists test_support bmi)

bmi_add_test_program(bmi-conformance
  SOURCES cancel_test.cpp discard_test.cpp flow_test.cpp group_test.cpp messages_test.cpp one_sided_test.cpp
    peers_test.cpp
  LIBRARIES conformance_harness)

function(add_conformance_test name address)
  add_test(NAME conformance.${name} COMMAND bmi-conformance ${ARGN})
  set_tests_properties(conformance.${name} PROPERTIES ENVIRONMENT BMI_TEST_LISTEN=${address})
endfunction()

add_conformance_test(tcp tcp://127.0.0.1:0)
add_conformance_test(shm shm://127.0.0.1:0)
add_conformance_test(tcp.huge tcp://127.0.0.1:0 [huge])
add_conformance_test(shm.huge shm://127.0.0.1:0 [huge])
set_tests_properties(conformance.tcp.huge conformance.shm.huge PROPERTIES LABELS slow)

add_subdirectory(two_hosts)
