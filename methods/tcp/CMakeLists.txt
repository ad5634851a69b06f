bmi_add_method(tcp
  black_holes.cpp capacity.cpp link.cpp method.cpp rails.cpp receiver.cpp routing.cpp sender.cpp survey.cpp)
# To read sysfs, and to tell whether an interface has an HCA. It needs no verbs.
target_link_libraries(bmi_tcp PRIVATE bmi_ib_logic)
