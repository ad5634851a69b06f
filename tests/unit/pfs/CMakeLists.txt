bmi_add_test_program(pfs-unit
  SOURCES baton_test.cpp buffer_shares_test.cpp codec_test.cpp collection_test.cpp config_test.cpp
          delegations_test.cpp extents_test.cpp file_data_test.cpp file_test.cpp inodes_test.cpp
          history_test.cpp leases_test.cpp library_test.cpp locks_test.cpp model_disk.cpp model_test.cpp names_test.cpp
          placement_test.cpp power_test.cpp reading_test.cpp requests_test.cpp resume_test.cpp rpc_client_test.cpp
          free_list_test.cpp model_database.cpp servers.cpp shrinker_test.cpp store_test.cpp
          direct_test.cpp threads_test.cpp unruly_clients_test.cpp waiting_test.cpp
  LIBRARIES pfs_server PkgConfig::lmdb)
target_compile_definitions(pfs-unit PRIVATE SAMPLE_CONFIGURATION="${PROJECT_SOURCE_DIR}/packaging/pfs.toml")
set(threaded baton direct rpc_client threads unruly_clients waiting)
list(TRANSFORM threaded REPLACE ".+" "[#\\0_test]")
list(JOIN threaded "~" none_of_them)
list(JOIN threaded "~[slow]," any_of_them)
add_test(NAME unit.pfs COMMAND pfs-unit --filenames-as-tags "~[slow]~${none_of_them}")
add_test(NAME unit.pfs.threads COMMAND pfs-unit --filenames-as-tags "${any_of_them}~[slow]")
add_test(NAME unit.pfs.power COMMAND pfs-unit [slow])
set_tests_properties(unit.pfs.power PROPERTIES LABELS slow)
