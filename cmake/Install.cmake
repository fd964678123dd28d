# What `cmake --install` and `cpack` deliver: the headers, the package, and the program if it is built.

include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_DATADIR}/cmake/lockstep)

install(DIRECTORY include/lockstep TYPE INCLUDE
  FILES_MATCHING PATTERN *.hpp PATTERN *.ipp PATTERN *.inc PATTERN *.cpp)
install(TARGETS lockstep EXPORT lockstepTargets)
install(EXPORT lockstepTargets NAMESPACE lockstep:: DESTINATION ${package_folder})
# A program that follows an earlier manual still builds, so asking for 0.1 finds this one.
write_basic_package_version_file(${PROJECT_BINARY_DIR}/lockstepConfigVersion.cmake
  COMPATIBILITY SameMajorVersion ARCH_INDEPENDENT)
install(FILES cmake/lockstepConfig.cmake cmake/OptionalTargets.cmake
  ${PROJECT_BINARY_DIR}/lockstepConfigVersion.cmake DESTINATION ${package_folder})
install(FILES LICENSE TYPE DOC)

if(TARGET lockstep_program)
  install(TARGETS lockstep_program)
endif()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME lockstep-${PROJECT_VERSION})
  set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
  set(CPACK_VERBATIM_VARIABLES ON)
  include(CPack)
endif()
