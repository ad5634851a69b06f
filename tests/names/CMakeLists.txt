# Names and late addresses with the system's own resolver, in namespaces where no query can leave the host.
bmi_add_test_program(bmi-names SOURCES resolver_test.cpp LIBRARIES bmi)
add_test(NAME names.resolver COMMAND ${PROJECT_SOURCE_DIR}/tests/end_to_end/pfs/isolate $<TARGET_FILE:bmi-names>)
add_test(NAME names.servers COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/servers ${PROJECT_BINARY_DIR}/bin)
set_tests_properties(names.resolver names.servers PROPERTIES SKIP_RETURN_CODE 77)
