pkg_check_modules(fuse IMPORTED_TARGET fuse3>=3.13)
if(NOT fuse_FOUND)
  message(STATUS "pfs-mount is not built: it needs libfuse 3.13 or later")
  return()
endif()

# All that needs no kernel, which unit tests link too.
add_library(pfs_mount_logic STATIC inode_cache.cpp lock_table.cpp new_directories.cpp options.cpp)
target_include_directories(pfs_mount_logic PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/client/include)
target_link_libraries(pfs_mount_logic PUBLIC pfs_protocol)

add_executable(pfs-mount
  attribute_calls.cpp callers.cpp daemon.cpp data_calls.cpp directory_reader.cpp listing_calls.cpp lock_calls.cpp
  lock_waits.cpp lookup_calls.cpp main.cpp mount.cpp name_calls.cpp open_calls.cpp open_file.cpp open_file_locks.cpp
  open_files.cpp operations.cpp request.cpp session.cpp status.cpp stopper.cpp)
target_compile_definitions(pfs-mount PRIVATE FUSE_USE_VERSION=312)
target_link_libraries(pfs-mount PRIVATE pfs_mount_logic pfs bmi_base_program PkgConfig::fuse)
set_target_properties(pfs_mount_logic pfs-mount PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
add_dependencies(pfs-mount bmi_methods)
