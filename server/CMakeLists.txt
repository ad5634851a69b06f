# Tests and fuzzers link this, to run a server in their own process or over a disk of their own.
add_library(pfs_server STATIC
  data/history.cpp data/local_disk.cpp data/objects.cpp
  metadata/epochs.cpp metadata/free_list.cpp metadata/keeper.cpp metadata/lmdb_store.cpp metadata/members.cpp
  metadata/records.cpp metadata/reserve.cpp metadata/results.cpp metadata/tree.cpp metadata/uploads.cpp
  backing.cpp buffer_shares.cpp data_folder.cpp identity.cpp migration.cpp server.cpp service.cpp workers.cpp)
target_include_directories(pfs_server PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(pfs_server PUBLIC pfs_protocol PRIVATE PkgConfig::lmdb)
set_target_properties(pfs_server PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

add_executable(pfs-server addresses.cpp main.cpp)
target_link_libraries(pfs-server PRIVATE pfs_server pfs_config bmi_base_program)
add_dependencies(pfs-server bmi_methods)
