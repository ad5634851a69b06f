add_executable(bmi-info info.cpp)
target_link_libraries(bmi-info PRIVATE bmi bmi_base_program)

# A benchmark plays bmi-perf's client with these too.
add_library(bmi_perf_runs STATIC perf_message_run.cpp perf_one_sided_run.cpp perf_request.cpp perf_run.cpp)
target_include_directories(bmi_perf_runs PUBLIC .)
target_link_libraries(bmi_perf_runs PUBLIC bmi bmi_base_program)

add_executable(bmi-perf perf.cpp perf_client.cpp perf_listener.cpp)
target_link_libraries(bmi-perf PRIVATE bmi_perf_runs)
set_target_properties(bmi_perf_runs bmi-perf PROPERTIES UNITY_BUILD ON)

add_dependencies(bmi-info bmi_methods)
add_dependencies(bmi-perf bmi_methods)
