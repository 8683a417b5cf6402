// <windows.h>, without its macros min and max. Only this folder's .cpp files include it.
#pragma once

#ifndef NOMINMAX
#define NOMINMAX
#endif
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
