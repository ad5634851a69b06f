bmi_add_method(tcp link.cpp method.cpp receiver.cpp sender.cpp)
