# The core's parts, each on its own. Those that include two_hosts.hpp open an Engine; none opens a Context.
bmi_add_test_program(bmi-unit-core
  SOURCES addresses_test.cpp channel_test.cpp copy_policy_test.cpp dial_policy_test.cpp dialler_test.cpp
    discards_test.cpp placement_test.cpp
    matcher_test.cpp names_test.cpp operations_test.cpp rate_meter_test.cpp rendezvous_test.cpp stream_test.cpp
    trials_test.cpp window_test.cpp
  LIBRARIES bmi_core)
add_test(NAME unit.core COMMAND bmi-unit-core)
