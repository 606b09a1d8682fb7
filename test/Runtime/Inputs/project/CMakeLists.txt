cmake_minimum_required(VERSION 3.25)
project(Outside LANGUAGES C)

find_package(Monograph 0.1 REQUIRED)
add_executable(run_artifact ../../../../examples/run_artifact.c)
target_link_libraries(run_artifact PRIVATE Monograph::Runtime)
