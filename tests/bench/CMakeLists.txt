add_executable(floor floor.cpp)

add_executable(steady steady.cpp)
target_link_libraries(steady PRIVATE bmi test_tools)
add_dependencies(steady bmi_methods)
