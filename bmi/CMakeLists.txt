add_library(bmi_headers INTERFACE)
target_include_directories(bmi_headers INTERFACE include)

add_library(bmi SHARED src/address.cpp)
add_library(bmi::bmi ALIAS bmi)
target_link_libraries(bmi PUBLIC bmi_headers PRIVATE base)
