add_library(test_main STATIC main.cpp)
target_compile_options(test_main PRIVATE -O0)
target_link_libraries(test_main PUBLIC Catch2::Catch2)

add_library(test_support STATIC pattern.cpp process.cpp)
target_include_directories(test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_compile_definitions(test_support PUBLIC PROGRAM_DIR="${PROJECT_BINARY_DIR}/bin")
target_link_libraries(test_support PUBLIC test_main base)
