// All of libbmi that a program needs. Methods include <bmi/method.hpp> instead.
#pragma once

#include <bmi/context.hpp>
#include <bmi/diagnose.hpp>
#include <bmi/memory.hpp>
