#ifndef PYIR_SHARED
#define PYIR_SHARED
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define PYIR_TRY(type, call) do { type failure = (call); if (failure) return failure; } while (0)
enum { PYIR_PATH_BYTES = 4096 };

static inline int64_t pyir_floor_div(int64_t a, int64_t b) { return b ? a / b - (a % b < 0) : 0; }
static inline int64_t pyir_floor_mod(int64_t a, int64_t b) { return b ? a - pyir_floor_div(a, b) * b : 0; }
static inline int64_t pyir_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t pyir_max(int64_t a, int64_t b) { return a > b ? a : b; }

// A path that is too long becomes an empty one, which no driver finds.
static inline const char *pyir_path(char *path, const char *folder, const char *file) {
    return snprintf(path, PYIR_PATH_BYTES, "%s/%s", folder, file) < PYIR_PATH_BYTES ? path : "";
}
#endif
