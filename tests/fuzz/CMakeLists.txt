# Only under a sanitizer does a run show much.
if(NOT BMI_SANITIZE MATCHES address)
  return()
endif()

add_executable(bmi-fuzz core.cpp main.cpp pfs.cpp stored.cpp text.cpp words.cpp
  ${PROJECT_SOURCE_DIR}/client/tool/host_list.cpp ${PROJECT_SOURCE_DIR}/mount/options.cpp)
target_link_libraries(bmi-fuzz PRIVATE bmi_core bmi_ib_logic bmi_tcp pfs_server test_tools)
set_target_properties(bmi-fuzz PROPERTIES UNITY_BUILD ON)

if(BMI_SANITIZE MATCHES fuzzer)
  target_compile_definitions(bmi-fuzz PRIVATE WITH_LIBFUZZER)
  target_link_options(bmi-fuzz PRIVATE -fsanitize=fuzzer)
else()
  add_test(NAME fuzz.corpus COMMAND bmi-fuzz ${CMAKE_CURRENT_SOURCE_DIR}/corpus)
endif()
