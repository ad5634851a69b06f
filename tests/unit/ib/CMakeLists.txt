bmi_add_test_program(bmi-unit-ib
  SOURCES cache_test.cpp choice_test.cpp link_rules_test.cpp link_state_test.cpp
  LIBRARIES bmi bmi_ib_logic)
add_test(NAME unit.ib COMMAND bmi-unit-ib)

# These need rdma-core's headers, but no adapter.
if(TARGET bmi_ib)
  target_sources(bmi-unit-ib PRIVATE queues_test.cpp)
  target_link_libraries(bmi-unit-ib PRIVATE bmi_ib)
endif()
