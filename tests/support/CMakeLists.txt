add_library(test_tools STATIC pattern.cpp process.cpp)
target_include_directories(test_tools PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_compile_definitions(test_tools PUBLIC PROGRAM_DIR="${PROJECT_BINARY_DIR}/bin")
target_link_libraries(test_tools PUBLIC bmi_base)

# The same, with Catch2 and its main().
add_library(test_support STATIC main.cpp)
target_compile_options(test_support PRIVATE -O0)
target_compile_definitions(test_support PRIVATE TEST_CONFIG_HOME="${test_config_home}")
target_link_libraries(test_support PUBLIC test_tools Catch2::Catch2)
