add_executable(floor floor.cpp)
target_link_libraries(floor PRIVATE PkgConfig::isal)

add_library(share-spy MODULE share_spy.cpp)
target_link_libraries(share-spy PRIVATE ${CMAKE_DL_LIBS})

add_executable(overhead overhead.cpp)
target_link_libraries(overhead PRIVATE bmi)

add_executable(steady steady.cpp)
target_link_libraries(steady PRIVATE bmi test_tools)
add_dependencies(steady bmi_methods)

add_executable(two_apis two_apis.cpp)
target_link_libraries(two_apis PRIVATE bmi test_tools)

add_executable(group_rate group_rate.cpp)
target_link_libraries(group_rate PRIVATE bmi test_tools)

add_executable(timeouts timeouts.cpp)
target_link_libraries(timeouts PRIVATE bmi test_tools)

add_executable(shared_file shared_file.cpp)
target_link_libraries(shared_file PRIVATE pfs test_tools fmt::fmt)

add_executable(crowd crowd.cpp)
target_link_libraries(crowd PRIVATE bmi_perf_runs test_tools)

if(TARGET model_adapter)
  add_executable(model_overhead model_overhead.cpp)
  target_link_libraries(model_overhead PRIVATE bmi test_tools model_adapter)
  add_dependencies(model_overhead bmi_methods model-host)

  add_executable(cache_hits cache_hits.cpp)
  target_link_libraries(cache_hits PRIVATE bmi_ib bmi test_tools)
  add_dependencies(cache_hits model-host)
endif()

# No test runs these, and a sanitizer would spoil their figures. The lint still sees them.
if(BMI_SANITIZE)
  get_directory_property(benchmarks BUILDSYSTEM_TARGETS)
  set_target_properties(${benchmarks} PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
