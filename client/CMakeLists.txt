# Servers use it too, to compact files and to make copies.
add_library(pfs_client OBJECT
  src/admin.cpp src/batch.cpp src/caller.cpp src/change.cpp src/client.cpp src/client_state.cpp src/connection.cpp
  src/download.cpp src/file.cpp src/file_view.cpp src/health.cpp src/lease.cpp src/listing.cpp src/new_segment.cpp
  src/place.cpp src/placer.cpp src/reader.cpp src/resumption.cpp src/same_bytes.cpp src/segment_upload.cpp
  src/file_state.cpp src/inodes.cpp src/open_changes.cpp src/server_list.cpp src/write_stream.cpp src/writer.cpp
  src/copy_check.cpp src/copy_reader.cpp src/first_contact.cpp src/keeper_link.cpp src/mending.cpp src/strays.cpp
  src/parts.cpp src/transfers.cpp)
target_include_directories(pfs_client PUBLIC include)
target_link_libraries(pfs_client PUBLIC pfs_rpc)
set_target_properties(pfs_client PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 16)

add_library(pfs SHARED)
add_library(pfs::pfs ALIAS pfs)
target_include_directories(pfs PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(pfs PUBLIC pfs_headers bmi PRIVATE pfs_client pfs_config pfs_rpc pfs_protocol)

# What the two programs share.
add_library(pfs_cli STATIC cli/glob.cpp cli/operand.cpp cli/progress.cpp)
target_include_directories(pfs_cli PUBLIC .)
target_link_libraries(pfs_cli PUBLIC pfs pfs_protocol bmi_base_program)
add_dependencies(pfs_cli bmi_methods)

add_executable(pfs-cp
  cp/access.cpp cp/arguments.cpp cp/compare.cpp cp/copier.cpp cp/deleter.cpp cp/draft.cpp cp/extended.cpp
  cp/file_copier.cpp cp/file_system.cpp cp/hard_links.cpp cp/local.cpp cp/local_directory.cpp cp/local_io.cpp
  cp/local_sink.cpp cp/local_source.cpp cp/main.cpp cp/plan.cpp cp/progress_bar.cpp cp/publisher.cpp cp/read_ahead.cpp
  cp/remote.cpp cp/remote_path.cpp cp/rules.cpp cp/sides.cpp cp/sources.cpp cp/spellings.cpp cp/spool.cpp cp/syncer.cpp
  cp/local_parts.cpp cp/tally.cpp cp/tree_copier.cpp)
target_link_libraries(pfs-cp PRIVATE pfs_cli)
set_target_properties(pfs-cp PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

# The library has the name `pfs` as a target.
add_executable(pfs-tool
  tool/check.cpp tool/command.cpp tool/exposure.cpp tool/health.cpp tool/host_list.cpp tool/init.cpp
  tool/main.cpp tool/mend.cpp tool/names.cpp tool/ping.cpp tool/servers.cpp tool/show.cpp tool/status.cpp tool/walk.cpp)
target_link_libraries(pfs-tool PRIVATE pfs_cli pfs_config)
set_target_properties(pfs-tool PROPERTIES OUTPUT_NAME pfs UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
