# Builds against an installed libbmi:  cmake -S examples -B out -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.25)
project(bmi_examples LANGUAGES C CXX)

find_package(bmi REQUIRED)
find_package(pfs REQUIRED)

add_executable(request_reply request_reply.cpp)
target_link_libraries(request_reply PRIVATE bmi::bmi)

add_executable(classic classic.c)
target_link_libraries(classic PRIVATE bmi::bmi)

add_executable(event_loop event_loop.cpp)
target_link_libraries(event_loop PRIVATE bmi::bmi)

find_package(Threads REQUIRED)
add_executable(service service.cpp)
target_link_libraries(service PRIVATE bmi::bmi Threads::Threads)

add_executable(files files.cpp)
target_link_libraries(files PRIVATE pfs::pfs)

# The method "unix" must be a library called libbmi-unix.so.
add_library(bmi-unix MODULE unix_method.cpp)
target_link_libraries(bmi-unix PRIVATE bmi::bmi)
