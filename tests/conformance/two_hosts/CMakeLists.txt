add_library(conformance_actor STATIC actor.cpp control.cpp)
target_compile_options(conformance_actor PRIVATE -O0)
target_link_libraries(conformance_actor PUBLIC conformance_harness)
set_target_properties(conformance_actor PROPERTIES UNITY_BUILD ON)

bmi_add_test_program(bmi-conformance-peer SOURCES peer.cpp LIBRARIES conformance_actor)

bmi_add_test_program(bmi-conformance-pair
  SOURCES endings_test.cpp flow_test.cpp messages_test.cpp pair.cpp
  LIBRARIES conformance_actor)
target_compile_definitions(bmi-conformance-pair PRIVATE PEER_PROGRAM="$<TARGET_FILE:bmi-conformance-peer>")
add_dependencies(bmi-conformance-pair bmi-conformance-peer)

add_test(NAME conformance.tcp.pair COMMAND bmi-conformance-pair ~[slow])
set_tests_properties(conformance.tcp.pair PROPERTIES ENVIRONMENT BMI_TEST_LISTEN=tcp://127.0.0.1:0)

add_test(NAME conformance.qualify COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/qualify_test.py ${PROJECT_BINARY_DIR})

# All that scripts/qualify runs.
add_custom_target(qualify-programs)
add_dependencies(qualify-programs bmi-info bmi-perf bmi-conformance bmi-conformance-pair)
