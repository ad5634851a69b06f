add_library(pfs SHARED
  src/admin.cpp src/batch.cpp src/client.cpp src/connection.cpp src/courier.cpp src/download.cpp src/reader.cpp
  src/upload.cpp src/writer.cpp)
add_library(pfs::pfs ALIAS pfs)
target_include_directories(pfs PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(pfs PUBLIC pfs_headers bmi PRIVATE pfs_config pfs_protocol)
set_target_properties(pfs PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

add_executable(pfs-cp
  cp/copier.cpp cp/local_files.cpp cp/local_folder.cpp cp/main.cpp cp/operands.cpp cp/progress.cpp cp/publisher.cpp
  cp/remote_folder.cpp)

# The library has the name `pfs` as a target.
add_executable(pfs-tool tool/init.cpp tool/main.cpp tool/names.cpp tool/servers.cpp)
set_target_properties(pfs-tool PROPERTIES OUTPUT_NAME pfs)

foreach(program pfs-cp pfs-tool)
  target_link_libraries(${program} PRIVATE pfs pfs_protocol base_program Boost::json)
  set_target_properties(${program} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  add_dependencies(${program} bmi_methods)
endforeach()
