// A method as a later libbmi would build it.
#include <bmi/method.hpp>

extern "C" BMI_EXPORT std::uint32_t bmi_method_version() { return bmi::method::interface_version + 1; }
