bmi_add_method(shm cross_memory.cpp link.cpp method.cpp segment.cpp)
# Its fences order memory between processes, which the thread sanitizer warns that it cannot model.
target_compile_options(bmi_shm PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
