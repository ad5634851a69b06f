add_library(simulation_seeds STATIC seeds.cpp)
target_link_libraries(simulation_seeds PUBLIC bmi_base_program test_tools)

add_executable(bmi-simulation connection.cpp exposure.cpp ledger.cpp main.cpp network.cpp program.cpp scenario.cpp)
target_link_libraries(bmi-simulation PRIVATE bmi_core simulation_seeds)
set_target_properties(bmi-simulation PROPERTIES UNITY_BUILD ON)

if(BMI_SANITIZE)
  add_test(NAME simulation COMMAND bmi-simulation --first 1000001 --seeds 200)
else()
  add_test(NAME simulation COMMAND bmi-simulation --seeds 2000)
endif()
# An abort, unlike an exit, prints the seed.
set_tests_properties(simulation PROPERTIES ENVIRONMENT "ASAN_OPTIONS=abort_on_error=1;UBSAN_OPTIONS=abort_on_error=1")

add_subdirectory(speed)
add_subdirectory(pfs)
