# These drive the programs from Python, and need nothing compiled. See `run` for the arguments.
function(add_black_box_test name)
  add_test(NAME black-box.${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run ${PROJECT_BINARY_DIR} ${name} ${ARGN})
  set_tests_properties(black-box.${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

add_black_box_test(damage)
set_tests_properties(black-box.damage PROPERTIES LABELS slow)
add_black_box_test(destinations)
add_black_box_test(differential)
add_black_box_test(network_fs)
add_black_box_test(recipes)
add_black_box_test(sync)
# Valgrind cannot run a sanitized program, and its memory and stack say little.
if(NOT BMI_SANITIZE)
  add_black_box_test(growth)
  set_tests_properties(black-box.growth PROPERTIES LABELS slow)
  add_black_box_test(operands)
endif()
