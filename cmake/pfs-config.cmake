include(${CMAKE_CURRENT_LIST_DIR}/../bmi/bmi-config.cmake)
