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
set(libbmi libbmi${abi_version})
set(libpfs libpfs${abi_version})

set(CPACK_DEBIAN_BMI_PACKAGE_NAME ${libbmi})
set(CPACK_DEBIAN_BMI_PACKAGE_SUGGESTS ${libbmi}-ib)
set(CPACK_DEBIAN_BMI_DESCRIPTION "The library, and its tcp and shm methods.")

set(CPACK_DEBIAN_IB_PACKAGE_NAME ${libbmi}-ib)
set(CPACK_DEBIAN_IB_PACKAGE_DEPENDS "${libbmi} ${same_version}, ibverbs-providers")
set(CPACK_DEBIAN_IB_DESCRIPTION "The ib method, for InfiniBand, RoCE and iWARP adapters.")

set(CPACK_DEBIAN_TOOLS_PACKAGE_NAME bmi-tools)
set(CPACK_DEBIAN_TOOLS_PACKAGE_DEPENDS "${libbmi} ${same_version}")
set(CPACK_DEBIAN_TOOLS_DESCRIPTION "bmi-info, bmi-perf and the manual.")

set(CPACK_DEBIAN_CLIENT_PACKAGE_NAME ${libpfs})
set(CPACK_DEBIAN_CLIENT_PACKAGE_DEPENDS "${libbmi} ${same_version}")
set(CPACK_DEBIAN_CLIENT_DESCRIPTION "The client library of the pfs parallel file system.")

set(CPACK_DEBIAN_PFS_PACKAGE_NAME pfs)
set(CPACK_DEBIAN_PFS_PACKAGE_DEPENDS "${libbmi} ${same_version}, ${libpfs} ${same_version}, adduser, init-system-helpers")
set(CPACK_DEBIAN_PFS_PACKAGE_RECOMMENDS "bmi-tools, libpq5")
set(CPACK_DEBIAN_PFS_PACKAGE_CONTROL_EXTRA postinst prerm postrm)
list(TRANSFORM CPACK_DEBIAN_PFS_PACKAGE_CONTROL_EXTRA PREPEND ${PROJECT_SOURCE_DIR}/packaging/debian/)
set(CPACK_DEBIAN_PFS_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PFS_DESCRIPTION "The parallel file system: pfs-server, pfs-cp and pfs.")

set(CPACK_DEBIAN_MOUNT_PACKAGE_NAME pfs-mount)
set(CPACK_DEBIAN_MOUNT_PACKAGE_DEPENDS "${libbmi} ${same_version}, ${libpfs} ${same_version}, fuse3")
set(CPACK_DEBIAN_MOUNT_PACKAGE_RECOMMENDS pfs)
set(CPACK_DEBIAN_MOUNT_DESCRIPTION "Mounts the parallel file system: pfs-mount, and mount -t pfs.")

set(CPACK_DEBIAN_DEV_PACKAGE_NAME libbmi-dev)
set(CPACK_DEBIAN_DEV_PACKAGE_DEPENDS "${libbmi} ${same_version}, ${libpfs} ${same_version}")
set(CPACK_DEBIAN_DEV_DESCRIPTION "Headers, CMake and pkg-config files for libbmi and libpfs, and examples.")

include(CPack)
