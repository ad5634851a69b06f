# Builds libbmi-NAME.so in the methods' folder, from the static library bmi_NAME (which tests link too) and
# its own folder's plugin.cpp.
function(bmi_add_method name)
  add_library(bmi_${name} STATIC ${ARGN})
  target_include_directories(bmi_${name} PUBLIC ${PROJECT_SOURCE_DIR}/methods)
  target_link_libraries(bmi_${name} PUBLIC bmi bmi_base)
  # One translation unit lets the compiler inline a frame's whole path.
  set_target_properties(bmi_${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  add_library(bmi-${name} MODULE plugin.cpp)
  target_link_libraries(bmi-${name} PRIVATE bmi_${name})
  set_target_properties(bmi-${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${method_folder})
  add_dependencies(bmi_methods bmi-${name})
endfunction()

add_custom_target(bmi_methods)

add_subdirectory(ib)
add_subdirectory(shm)
add_subdirectory(tcp)
