# What lockstep/nn.hpp adds. It is a program apart, so that the other suites compile without it.
if(TARGET lockstep::io)
  lockstep_suite(networks lockstep::io)
  target_include_directories(test_networks PRIVATE ${PROJECT_SOURCE_DIR}/examples)
endif()
