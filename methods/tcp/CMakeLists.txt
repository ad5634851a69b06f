bmi_add_method(tcp capacity.cpp link.cpp method.cpp receiver.cpp sender.cpp)
