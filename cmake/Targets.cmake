# The library's interface targets. Only lockstep::lockstep is required; each of the others exists
# when its dependencies are installed.

include(GNUInstallDirs)

find_package(Threads REQUIRED)
if(NOT TARGET Eigen3::Eigen)
  find_package(Eigen3 REQUIRED NO_MODULE)
endif()

add_library(lockstep INTERFACE)
add_library(lockstep::lockstep ALIAS lockstep)
target_compile_features(lockstep INTERFACE cxx_std_20)
target_include_directories(lockstep INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(lockstep INTERFACE Eigen3::Eigen Threads::Threads)

include(${CMAKE_CURRENT_LIST_DIR}/OptionalTargets.cmake)
