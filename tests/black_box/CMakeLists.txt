# These drive the programs from Python, and need nothing compiled. See `run` for the arguments.
function(add_black_box_test name)
  add_test(NAME black-box.${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run ${PROJECT_BINARY_DIR} ${name} ${ARGN})
  set_tests_properties(black-box.${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

add_black_box_test(network_fs)
add_black_box_test(recipes)
# Valgrind cannot run a sanitized program.
if(NOT BMI_SANITIZE)
  add_black_box_test(operands)
endif()
