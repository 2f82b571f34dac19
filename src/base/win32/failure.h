/* Codes of Windows that MinGW-w64 10 has no names for. */
#pragma once

enum { ERROR_IS_FOLDER = 336, ERROR_OVER_QUOTA = 1295 };
