# `cpack` makes one Debian package of each component that Install.cmake names.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The libbmi maintainers")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
set(same_version "(= ${PROJECT_VERSION})")

set(CPACK_DEBIAN_BMI_PACKAGE_NAME libbmi)
set(CPACK_DEBIAN_BMI_PACKAGE_SUGGESTS libbmi-ib)
set(CPACK_DEBIAN_BMI_DESCRIPTION "The library, its tcp and shm methods, bmi-info and bmi-perf.")

set(CPACK_DEBIAN_IB_PACKAGE_NAME libbmi-ib)
set(CPACK_DEBIAN_IB_PACKAGE_DEPENDS "libbmi ${same_version}, ibverbs-providers")
set(CPACK_DEBIAN_IB_DESCRIPTION "The ib method, for InfiniBand, RoCE and iWARP adapters.")

set(CPACK_DEBIAN_PFS_PACKAGE_NAME pfs)
set(CPACK_DEBIAN_PFS_PACKAGE_DEPENDS "libbmi ${same_version}")
set(CPACK_DEBIAN_PFS_DESCRIPTION "The parallel file system: pfs-server, pfs-cp, pfs and libpfs.")

set(CPACK_DEBIAN_DEV_PACKAGE_NAME libbmi-dev)
set(CPACK_DEBIAN_DEV_PACKAGE_DEPENDS "libbmi ${same_version}, pfs ${same_version}")
set(CPACK_DEBIAN_DEV_DESCRIPTION "Headers, CMake and pkg-config files for libbmi and libpfs, and examples.")

include(CPack)
