# One thread gives the thread sanitizer nothing to see.
if(TARGET pfs_mount_logic AND NOT BMI_SANITIZE MATCHES thread)
  bmi_add_test_program(pfs-unit-mount
    SOURCES inode_cache_test.cpp lock_table_test.cpp new_directories_test.cpp
    LIBRARIES pfs_mount_logic)
  add_test(NAME unit.mount COMMAND pfs-unit-mount)
endif()
