add_library(bmi_headers INTERFACE)
target_include_directories(bmi_headers INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_features(bmi_headers INTERFACE cxx_std_20)

# The simulation and the fuzzers link these objects directly, to reach the engine.
add_library(bmi_core OBJECT
  src/address.cpp src/admission.cpp src/channel.cpp src/channel_life.cpp src/context.cpp src/diagnose.cpp
  src/dialler.cpp src/echo.cpp src/engine.cpp src/handshake.cpp src/inbound.cpp src/link.cpp src/methods.cpp
  src/operations.cpp src/options.cpp src/outbound.cpp src/paths.cpp src/peers.cpp src/pieces.cpp src/platform.cpp
  src/pool.cpp src/progress.cpp src/scatter.cpp src/secret.cpp src/shortage.cpp src/stable_memory.cpp src/stream.cpp
  src/wait_set.cpp)
target_include_directories(bmi_core INTERFACE src)
target_compile_definitions(bmi_core PRIVATE BMI_METHOD_FOLDER="${method_folder}")
target_link_libraries(bmi_core PUBLIC bmi_base PkgConfig::sodium ${CMAKE_DL_LIBS})
# One translation unit lets the compiler inline a message's whole path.
set_target_properties(bmi_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# Vector loads of fields that were just stored one by one stall the processor.
target_compile_options(bmi_core PRIVATE -fno-semantic-interposition -fno-tree-slp-vectorize -fno-plt)

add_library(bmi SHARED
  classic/address_book.cpp classic/api.cpp classic/errors.cpp classic/library.cpp classic/operations.cpp
  classic/settings.cpp)
set_target_properties(bmi PROPERTIES UNITY_BUILD ON)
add_library(bmi::bmi ALIAS bmi)
target_link_libraries(bmi PUBLIC bmi_headers PRIVATE bmi_core)

add_subdirectory(tools)
