# What `cmake --install` lays down. Every path in the tree is relative, so the tree can be moved.
# Each component becomes one Debian package.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(generated ${PROJECT_BINARY_DIR}/generated)
cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_LIBDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_BINDIR} OUTPUT_VARIABLE bin_to_lib)
cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}
  OUTPUT_VARIABLE lib_to_include)

function(export_only_api target)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH $ORIGIN LINK_DEPENDS ${PROJECT_SOURCE_DIR}/cmake/exports.map)
  target_link_options(${target} PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
endfunction()

function(install_library name component description)
  export_only_api(${name})
  set_target_properties(${name} PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${abi_version})
  set_target_properties(${name}_headers PROPERTIES EXPORT_NAME headers)
  install(TARGETS ${name} ${name}_headers EXPORT ${name}
    LIBRARY COMPONENT ${component} NAMELINK_COMPONENT dev
    INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT ${name} NAMESPACE ${name}:: FILE ${name}-targets.cmake
    DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/${name} COMPONENT dev)
  write_basic_package_version_file(${generated}/${name}-config-version.cmake COMPATIBILITY SameMajorVersion)
  install(FILES cmake/${name}-config.cmake ${generated}/${name}-config-version.cmake
    DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/${name} COMPONENT dev)
  set(requires ${ARGN})
  configure_file(cmake/library.pc.in ${generated}/${name}.pc @ONLY)
  install(FILES ${generated}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT dev)
endfunction()

function(install_manual page section component summary source)
  install(CODE "
    set(page ${page})
    set(section ${section})
    set(summary [[${summary}]])
    set(source [[${source}]])
    set(version ${PROJECT_VERSION})
    set(output [[${generated}/${page}.${section}]])
    include([[${PROJECT_SOURCE_DIR}/cmake/Manual.cmake]])" COMPONENT ${component})
  install(FILES ${generated}/${page}.${section} DESTINATION ${CMAKE_INSTALL_MANDIR}/man${section} COMPONENT ${component})
endfunction()

function(install_program target component summary)
  string(REGEX REPLACE "-tool$" "" name ${target})
  set_target_properties(${target} PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})
  install(TARGETS ${target} COMPONENT ${component})
  install_manual(${name} 1 ${component} "${summary}" $<TARGET_FILE:${target}>)
  install(FILES packaging/completion.bash RENAME ${name}
    DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions COMPONENT ${component})
endfunction()

function(install_method name component)
  export_only_api(bmi-${name})
  set_target_properties(bmi-${name} PROPERTIES INSTALL_RPATH $ORIGIN/..)
  install(TARGETS bmi-${name} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/${method_folder} COMPONENT ${component})
endfunction()

install_library(bmi bmi "A message layer over RDMA, TCP and shared memory")
install_method(tcp bmi)
install_method(shm bmi)
if(TARGET bmi-ib)
  install_method(ib ib)
endif()
install_program(bmi-info tools "show the rails that libbmi can use, and try them against a peer")
install_program(bmi-perf tools "measure latency, bandwidth and message rate")
install(FILES README.md CHANGELOG.md DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT tools)
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT tools)

install_library(pfs client "The client library of the pfs parallel file system" bmi)
install_program(pfs-server pfs "serve a parallel file system")
install_program(pfs-cp pfs "copy files into, out of and within a parallel file system")
install_program(pfs-tool pfs "set up, list, change and check a parallel file system")
install_manual(pfs.toml 5 pfs "the configuration of a parallel file system" ${PROJECT_SOURCE_DIR}/packaging/pfs.toml)
install(FILES packaging/pfs.toml DESTINATION ${CMAKE_INSTALL_DATADIR}/pfs COMPONENT pfs)
install(FILES packaging/pfs-server.service DESTINATION lib/systemd/system COMPONENT pfs)

if(TARGET pfs-mount)
  install_program(pfs-mount mount "mount a parallel file system")
  # mount(8) looks for its helpers in /sbin, so this one is found only under the prefix /usr.
  cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_BINDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_SBINDIR} OUTPUT_VARIABLE sbin_to_bin)
  file(CREATE_LINK ${sbin_to_bin}/pfs-mount ${generated}/mount.pfs SYMBOLIC)
  install(FILES ${generated}/mount.pfs TYPE SBIN COMPONENT mount)
endif()

install(DIRECTORY bmi/include/ client/include/ protocol/public/ TYPE INCLUDE COMPONENT dev)
install(DIRECTORY examples DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT dev)
