# The tests below build the examples. This target only puts them before the lint.
file(GLOB examples ${PROJECT_SOURCE_DIR}/examples/*.c ${PROJECT_SOURCE_DIR}/examples/*.cpp)
add_library(linted_examples OBJECT EXCLUDE_FROM_ALL ${examples})
target_link_libraries(linted_examples PRIVATE bmi::bmi pfs::pfs)
set_target_properties(linted_examples PROPERTIES UNITY_BUILD OFF)

# A sanitized library cannot be linked into the plain programs that these build.
if(BMI_SANITIZE)
  return()
endif()
foreach(way tree packages fetched)
  add_test(NAME install.${way} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${way} ${PROJECT_BINARY_DIR})
  # One compiler at a time leaves the other cores to the tests that run beside these.
  set_tests_properties(install.${way} PROPERTIES LABELS slow SKIP_RETURN_CODE 77 ENVIRONMENT CMAKE_BUILD_PARALLEL_LEVEL=1)
endforeach()
# It would otherwise be left to the end, with nothing to run beside it.
set_tests_properties(install.fetched PROPERTIES COST 200 LABELS "slow;extended")
# Installing writes into the build folder.
set_tests_properties(install.tree install.packages PROPERTIES RESOURCE_LOCK build_folder)
