# Helpers that the library, its methods and the programs share. None of it is installed.
add_library(base STATIC src/descriptor.cpp src/fail.cpp src/ip.cpp src/text.cpp)
target_include_directories(base PUBLIC include)
target_link_libraries(base PUBLIC bmi_headers Boost::headers fmt::fmt Threads::Threads)
set_target_properties(base PROPERTIES UNITY_BUILD ON)

add_library(base_program STATIC src/program.cpp)
target_compile_definitions(base_program PRIVATE PROJECT_VERSION="${PROJECT_VERSION}")
target_link_libraries(base_program PUBLIC base Boost::program_options PRIVATE spdlog::spdlog)
