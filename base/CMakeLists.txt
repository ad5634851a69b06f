# Helpers that the library, its methods and the programs share. None of it is installed.
add_library(bmi_base STATIC src/block.cpp src/check.cpp src/descriptor.cpp src/device_list.cpp src/fail.cpp src/ip.cpp src/pages.cpp src/text.cpp src/user_files.cpp)
target_include_directories(bmi_base PUBLIC include)
target_link_libraries(bmi_base PUBLIC bmi_headers Boost::headers fmt::fmt Threads::Threads)
set_target_properties(bmi_base PROPERTIES UNITY_BUILD ON)

add_library(bmi_base_program STATIC src/json.cpp src/program.cpp)
target_compile_definitions(bmi_base_program PRIVATE PROJECT_VERSION="${PROJECT_VERSION}")
target_link_libraries(bmi_base_program PUBLIC bmi_base Boost::program_options PRIVATE spdlog::spdlog)
