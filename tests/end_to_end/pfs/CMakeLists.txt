bmi_add_test_program(pfs-end-to-end
  SOURCES cluster.cpp copy_test.cpp faults_test.cpp health_test.cpp isolated_test.cpp migration_test.cpp namespace_test.cpp
          mishap.cpp proxy.cpp servers_test.cpp shrink_test.cpp suspended_test.cpp tool_test.cpp
  LIBRARIES pfs)
target_compile_definitions(pfs-end-to-end PRIVATE STORED_TREES="${CMAKE_CURRENT_SOURCE_DIR}")
add_dependencies(pfs-end-to-end pfs-server pfs-cp pfs-tool)

set(parts copy faults health servers shrink suspended tool)
# These vary what lies in the folders, and show the thread sanitizer nothing that the others do not.
if(NOT BMI_SANITIZE MATCHES thread)
  list(APPEND parts migration namespace)
endif()
foreach(part IN LISTS parts)
  add_test(NAME pfs.${part} COMMAND pfs-end-to-end --filenames-as-tags "[#${part}_test]~[slow]~[full-keeper]~[each-step]")
endforeach()
add_test(NAME pfs.isolated COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/isolate $<TARGET_FILE:pfs-end-to-end> [isolated])
add_test(NAME pfs.full-keeper COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/isolate $<TARGET_FILE:pfs-end-to-end> [full-keeper])
set_tests_properties(pfs.isolated pfs.full-keeper PROPERTIES SKIP_RETURN_CODE 77)
add_test(NAME pfs.slow COMMAND pfs-end-to-end [slow])
add_test(NAME pfs.each-step COMMAND pfs-end-to-end [each-step])
set_tests_properties(pfs.slow pfs.each-step pfs.full-keeper PROPERTIES LABELS slow)

# The thread sanitizer allows no new thread after a fork.
if(NOT BMI_SANITIZE MATCHES thread)
  bmi_add_test_program(pfs-host-program SOURCES cluster.cpp host_program_test.cpp LIBRARIES pfs)
  add_dependencies(pfs-host-program pfs-server pfs-cp)
  add_test(NAME pfs.host-program COMMAND pfs-host-program)
endif()
