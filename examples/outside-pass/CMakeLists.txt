cmake_minimum_required(VERSION 3.25)
project(OutsidePass LANGUAGES C CXX)

find_package(Monograph REQUIRED COMPONENTS Dialect)

add_library(CountLaunches MODULE CountLaunches.cpp)
target_link_libraries(CountLaunches PRIVATE Monograph::Dialect)
