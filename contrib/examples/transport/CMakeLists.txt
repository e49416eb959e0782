cmake_minimum_required(VERSION 3.18)
project(star CXX)

find_package(fmt REQUIRED)
find_package(ucc 1.8 REQUIRED)

add_library(ucc_tl_star MODULE star.cpp)
target_link_libraries(ucc_tl_star PRIVATE ucc::component)
set_target_properties(ucc_tl_star PROPERTIES CXX_VISIBILITY_PRESET hidden)
