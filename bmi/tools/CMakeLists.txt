add_executable(bmi-info info.cpp)
target_link_libraries(bmi-info PRIVATE bmi bmi_base_program Boost::json)

add_executable(bmi-perf perf.cpp perf_client.cpp perf_listener.cpp perf_run.cpp)
target_link_libraries(bmi-perf PRIVATE bmi bmi_base_program Boost::json)
set_target_properties(bmi-perf PROPERTIES UNITY_BUILD ON)

add_dependencies(bmi-info bmi_methods)
add_dependencies(bmi-perf bmi_methods)
