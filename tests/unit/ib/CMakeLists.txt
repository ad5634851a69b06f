bmi_add_test_program(bmi-unit-ib
  SOURCES cache_test.cpp choice_test.cpp link_rules_test.cpp
  LIBRARIES bmi bmi_ib_logic)
add_test(NAME unit.ib COMMAND bmi-unit-ib)
