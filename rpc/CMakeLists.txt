# Calls to servers. Clients make them, and so do servers.
add_library(pfs_rpc STATIC baton.cpp rpc_client.cpp rpc_group.cpp runtime.cpp)
target_include_directories(pfs_rpc PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(pfs_rpc PUBLIC pfs_protocol)
set_target_properties(pfs_rpc PROPERTIES UNITY_BUILD ON)
