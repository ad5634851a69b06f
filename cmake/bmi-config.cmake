include(${CMAKE_CURRENT_LIST_DIR}/bmi-targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/../pfs/pfs-targets.cmake)
