# What the server and the client share. The headers under public/ are part of libpfs's API.
add_library(pfs_headers INTERFACE)
target_include_directories(pfs_headers INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/public>)
target_link_libraries(pfs_headers INTERFACE bmi_headers)

add_library(pfs_protocol STATIC
  src/blocks.cpp src/digest.cpp src/edits.cpp src/envelope.cpp src/extents.cpp src/fail.cpp src/network_fs.cpp
  src/new_file.cpp src/pool.cpp src/replies.cpp src/rules.cpp src/stripes.cpp src/threads.cpp)
target_include_directories(pfs_protocol PUBLIC include)
target_link_libraries(pfs_protocol PUBLIC pfs_headers bmi_base bmi PRIVATE PkgConfig::isal PkgConfig::sodium)
set_target_properties(pfs_protocol PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

add_library(pfs_config OBJECT src/config.cpp src/config_file.cpp)
target_link_libraries(pfs_config PUBLIC pfs_protocol PRIVATE PkgConfig::toml)
set_target_properties(pfs_config PROPERTIES UNITY_BUILD ON)
