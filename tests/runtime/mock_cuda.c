/* A stand-in for libcuda.so.1: two devices whose memory is the host's, and a record of the last launch.
   Handles have high bits set, so that one passed as a 32-bit int is noticed. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NO_DEVICE = 100, INVALID_CONTEXT = 201, INVALID_PTX = 218,
       INVALID_HANDLE = 400, NOT_FOUND = 500 };
#define CONTEXT(device) (0xC000000000u + (device))
#define NEEDS_CONTEXT if (!current) return INVALID_CONTEXT

static __thread uint64_t current;
static __thread uint64_t launched[8]; /* grid, block, shared bytes, stream */
static __thread char arguments[4096];
static __thread size_t argument_bytes;
int has_devices = 1, live_modules, shared_limit = 48 << 10;

uint64_t *last_launch(void) { return launched; }
size_t last_arguments(char *out) { memcpy(out, arguments, argument_bytes); return argument_bytes; }

int cuInit(unsigned flags) { return has_devices ? 0 : NO_DEVICE; }
int cuGetErrorName(int error, const char **name) {
    switch (error) {
    case INVALID_VALUE: *name = "CUDA_ERROR_INVALID_VALUE"; return 0;
    case OUT_OF_MEMORY: *name = "CUDA_ERROR_OUT_OF_MEMORY"; return 0;
    case NO_DEVICE: *name = "CUDA_ERROR_NO_DEVICE"; return 0;
    case INVALID_PTX: *name = "CUDA_ERROR_INVALID_PTX"; return 0;
    case NOT_FOUND: *name = "CUDA_ERROR_NOT_FOUND"; return 0;
    default: *name = NULL; return INVALID_VALUE;
    }
}
int cuDeviceGetCount(int *count) { *count = 2; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char *name, int size, int device) { snprintf(name, size, "Mock %d", device); return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) {
    *value = which == 75 ? 9 : which == 76 ? 0 : -1;
    return 0;
}
int cuDevicePrimaryCtxRetain(uint64_t *context, int device) { *context = CONTEXT(device); return 0; }
int cuCtxGetCurrent(uint64_t *context) { *context = current; return 0; }
int cuCtxSetCurrent(uint64_t context) { current = context; return 0; }
int cuCtxSynchronize(void) { NEEDS_CONTEXT; return 0; }
int cuStreamSynchronize(uint64_t stream) { NEEDS_CONTEXT; return 0; }

/* The handle of a module or function is the context that it was loaded in. */
int cuModuleLoadDataEx(uint64_t *module, const char *image, unsigned count, int *options, void **values) {
    NEEDS_CONTEXT;
    if (strcmp(image, "good")) {
        if (count == 2 && options[0] == 5 && options[1] == 6)
            snprintf(values[0], (size_t)values[1], "line 1: cannot parse %s", image);
        return INVALID_PTX;
    }
    *module = current;
    live_modules++;
    return 0;
}
int cuModuleUnload(uint64_t module) { return module == current ? live_modules--, 0 : INVALID_HANDLE; }
int cuModuleGetFunction(uint64_t *function, uint64_t module, const char *name) {
    *function = module;
    return strcmp(name, "kernel") ? NOT_FOUND : 0;
}
int cuFuncGetAttribute(int *value, int which, uint64_t function) {
    *value = which == 4 ? 40 : which == 3 ? 16 : -1;
    return 0;
}
int cuFuncSetAttribute(uint64_t function, int which, int value) {
    if (which != 8 || value > 227 << 10) return INVALID_VALUE;
    shared_limit = value;
    return 0;
}
int cuLaunchKernel(uint64_t function, unsigned x, unsigned y, unsigned z, unsigned width, unsigned height,
                   unsigned depth, unsigned shared, uint64_t stream, void **parameters, void **extra) {
    if (function != current) return INVALID_HANDLE;
    if (!x || !y || !z || shared > shared_limit || parameters) return INVALID_VALUE;
    if (extra && (extra[0] != (void *)1 || extra[2] != (void *)2 || extra[4])) return INVALID_VALUE;
    memcpy(launched, (uint64_t[]){x, y, z, width, height, depth, shared, stream}, sizeof launched);
    argument_bytes = extra ? *(size_t *)extra[3] : 0;
    if (extra) memcpy(arguments, extra[1], argument_bytes);
    return 0;
}

int cuMemAlloc_v2(void **pointer, size_t size) {
    NEEDS_CONTEXT;
    if (!size) return INVALID_VALUE;
    return size >> 32 ? OUT_OF_MEMORY : (*pointer = malloc(size), 0);
}
int cuMemFree_v2(void *pointer) { NEEDS_CONTEXT; free(pointer); return 0; }
int cuMemcpyHtoD_v2(void *to, void *from, size_t size) { NEEDS_CONTEXT; memcpy(to, from, size); return 0; }
int cuMemcpyDtoH_v2(void *to, void *from, size_t size) { NEEDS_CONTEXT; memcpy(to, from, size); return 0; }
