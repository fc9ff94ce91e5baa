#ifndef PYIR_HIP
#define PYIR_HIP
#if !defined(__HIP_PLATFORM_AMD__) && !defined(__HIP_PLATFORM_NVIDIA__)
#define __HIP_PLATFORM_AMD__
#endif
#include <hip/hip_runtime_api.h>

typedef struct { hipModule_t module; hipFunction_t function; } pyir_hip_kernel;

static inline hipError_t pyir_hip_load(pyir_hip_kernel *kernel, const char *path, const char *symbol, int lds) {
    (void)lds;
    PYIR_TRY(hipError_t, hipModuleLoad(&kernel->module, path));
    return hipModuleGetFunction(&kernel->function, kernel->module, symbol);
}
#endif
