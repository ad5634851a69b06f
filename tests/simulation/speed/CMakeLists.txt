add_executable(bmi-rails network.cpp rails_test.cpp testbed.cpp)
target_link_libraries(bmi-rails PRIVATE bmi_core test_support)
set_source_files_properties(rails_test.cpp PROPERTIES COMPILE_OPTIONS -O0)

if(BMI_SANITIZE)
  add_test(NAME simulation.rails COMMAND bmi-rails "links that share*,a receiver's stall*")
else()
  add_test(NAME simulation.rails COMMAND bmi-rails)
endif()
