bmi_add_test_program(bmi-unit
  SOURCES address_test.cpp block_test.cpp options_test.cpp pool_test.cpp program_test.cpp text_test.cpp
  LIBRARIES bmi bmi_base_program)
add_test(NAME unit.bmi COMMAND bmi-unit)
add_subdirectory(core)
add_subdirectory(ib)

bmi_add_test_program(bmi-allocation SOURCES allocation_test.cpp LIBRARIES bmi)
target_include_directories(bmi-allocation PRIVATE ${PROJECT_SOURCE_DIR}/methods)
add_test(NAME unit.allocation COMMAND bmi-allocation)
add_subdirectory(pfs)
add_subdirectory(mount)
