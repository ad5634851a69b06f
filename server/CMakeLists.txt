# Tests and fuzzers link this, to run a server in their own process or over a disk of their own.
# It holds libpfs too, so they need not link that.
add_library(pfs_server STATIC
  data/disk_health.cpp data/history.cpp data/local_disk.cpp data/object_reader.cpp data/objects.cpp
  metadata/free_list.cpp metadata/lmdb_store.cpp metadata/records.cpp metadata/reserve.cpp
  backing.cpp buffer_shares.cpp data_folder.cpp identity.cpp
  metadata/drafts.cpp metadata/editor.cpp metadata/epochs.cpp metadata/extent_map.cpp metadata/file_data.cpp
  metadata/files.cpp metadata/housekeeper.cpp metadata/inodes.cpp metadata/members.cpp metadata/queries.cpp
  metadata/results.cpp metadata/segments.cpp metadata/tree.cpp
  metadata/keeper.cpp metadata/leases.cpp metadata/namespace.cpp metadata/placement.cpp metadata/roster.cpp
  upkeep/compactor.cpp upkeep/own_transport.cpp upkeep/steward.cpp upkeep/upkeep.cpp server.cpp service.cpp workers.cpp
  metadata/delegations.cpp metadata/lmdb_pages.cpp metadata/locks.cpp metadata/shrinker.cpp
  repair/balance.cpp repair/planner.cpp repair/repairer.cpp repair/reports.cpp repair/scrubber.cpp repair/task_board.cpp
  repair/adoption.cpp repair/replacement.cpp upkeep/copier.cpp
  database/database_store.cpp database/libpq.cpp database/postgres.cpp database/pq_connection.cpp database/row_cache.cpp
  custody/candidate.cpp custody/custody.cpp custody/handover.cpp custody/heartbeat.cpp custody/move_desk.cpp
  custody/row_copier.cpp
  data/direct_file.cpp data/local_file.cpp data/unsealed.cpp network_loop.cpp
  migration/converter.cpp migration/finisher.cpp migration/migration.cpp migration/old_format.cpp)
target_include_directories(pfs_server PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(pfs_server PUBLIC pfs_client pfs_config PRIVATE PkgConfig::lmdb ${CMAKE_DL_LIBS})
target_include_directories(pfs_server SYSTEM PRIVATE ${libpq_INCLUDE_DIRS})
set_target_properties(pfs_server PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 16)

add_executable(pfs-server addresses.cpp main.cpp)
target_link_libraries(pfs-server PRIVATE pfs_server bmi_base_program)
add_dependencies(pfs-server bmi_methods)
