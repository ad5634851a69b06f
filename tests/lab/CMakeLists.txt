if(NOT TARGET bmi-ib)
  add_test(NAME lab COMMAND sh -c "echo 'skipped: the ib method is not built'; [ -n \"$CI\" ] && exit 1; exit 77")
  set_tests_properties(lab PROPERTIES LABELS lab SKIP_RETURN_CODE 77)
  return()
endif()

add_library(verbs-spy SHARED verbs-spy.c)
target_include_directories(verbs-spy PRIVATE ${rdma_INCLUDE_DIRS})
target_link_libraries(verbs-spy PRIVATE ${CMAKE_DL_LIBS})

bmi_add_test_program(bmi-adapter
  SOURCES adapter/groups_test.cpp adapter/links_test.cpp adapter/memory_test.cpp adapter/peers_test.cpp
    adapter/verbs_test.cpp
  LIBRARIES conformance_harness verbs-spy ${CMAKE_DL_LIBS})
target_compile_definitions(bmi-adapter PRIVATE IB_METHOD_LIBRARY="$<TARGET_FILE:bmi-ib>")

# One boot of the lab: see `run` for the arguments.
function(add_lab_test name hosts)
  add_test(NAME lab.${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run ${PROJECT_BINARY_DIR} ${ARGN})
  # scripts/test runs more tests than there are cores, so a guest takes two places to keep a core to itself.
  # The cost starts these first: ctest would otherwise leave them to the end, with nothing to run beside them.
  math(EXPR places "2 * ${hosts}")
  set_tests_properties(lab.${name} PROPERTIES LABELS lab SKIP_RETURN_CODE 77 PROCESSORS ${places} COST ${places}000
    TIMEOUT 1800)
endfunction()

if(NOT BMI_SANITIZE)
  add_lab_test(one-host.rxe 1 one-host rxe adapter classic contracts)
  add_lab_test(one-host.siw 1 one-host siw no-srq)
  add_lab_test(disks.ext4 1 disks rxe test_ext4)
  add_lab_test(two-hosts.brief 2 two-hosts rxe a_tree several_threads only_the_adapter limit_of_64_kib a_first_port
    a_group_keeps killed_in_either outlives_its_cable)

  add_lab_test(more.rxe 1 one-host rxe conformance one-entry allocation)
  add_lab_test(more.siw 1 one-host siw conformance adapter classic)
  add_lab_test(disks 1 disks rxe)
  add_lab_test(two-hosts.rxe 2 two-hosts rxe)
  add_lab_test(two-hosts.siw 2 two-hosts siw only_the_adapter outlives_every_rail each_pair)
  set_property(TEST lab.more.rxe lab.more.siw lab.disks lab.two-hosts.rxe lab.two-hosts.siw APPEND PROPERTY LABELS extended)
elseif(BMI_SANITIZE MATCHES address)
  add_lab_test(one-host.rxe 1 one-host rxe conformance)
  add_lab_test(adapter.rxe 1 one-host rxe [lab]~[loses-ids] loses-ids)
else()
  set_target_properties(bmi-adapter verbs-spy PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
