# The core's parts, each on its own. None of these opens a Context or an Engine.
bmi_add_test_program(bmi-unit-core
  SOURCES channel_test.cpp copy_policy_test.cpp dialler_test.cpp matcher_test.cpp operations_test.cpp
    rendezvous_test.cpp stream_test.cpp window_test.cpp
  LIBRARIES bmi_core)
add_test(NAME unit.core COMMAND bmi-unit-core)
