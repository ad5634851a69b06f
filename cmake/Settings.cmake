# How everything in this project is compiled, and where it lands.
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# Rises with any change to the layout of a public struct, an appended field included, and with the methods'
# interface_version. It names the libraries, the methods' folder and their packages, so two of them install side by side.
set(abi_version 2)
set(method_folder bmi-${abi_version})

add_compile_options(
  -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wsign-conversion -Wcast-qual -Wformat=2 -Wimplicit-fallthrough
  -Wno-missing-field-initializers # Designated initializers leave fields at their defaults on purpose.
  "$<$<COMPILE_LANGUAGE:CXX>:-Wold-style-cast;-Woverloaded-virtual>")
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  add_compile_options(-Wno-restrict) # g++ 12 sees an overlap in every "text" + std::string.
endif()

set(BMI_SANITIZE "" CACHE STRING "Sanitizers to build with, as -fsanitize takes them")
if(BMI_SANITIZE)
  add_compile_options(-fsanitize=${BMI_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_compile_definitions(_GLIBCXX_ASSERTIONS BMI_CHECK_EVERY_ROUND)
  add_link_options(-fsanitize=${BMI_SANITIZE})
endif()
